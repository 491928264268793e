"""The code that runs inside the program that is captured.

The program's environment may lack roicheck. So these modules import only each other,
the standard library, NumPy and torch, and keep to what Python 3.9 has.
"""
