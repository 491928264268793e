"""What runs inside the program that is captured.

That may be in another environment, without roicheck. So these modules import only each other,
the standard library, NumPy and torch, and keep to what Python 3.9 has.
"""
