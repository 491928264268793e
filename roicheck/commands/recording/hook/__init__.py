"""The code that runs inside the program that is captured or audited.

The program's environment may lack roicheck. So these modules import only each other,
the standard library, NumPy and torch, and keep to what Python 3.9 has.
"""

SOCKET = "ROICHECK_AUDIT"  # the variable that names the socket of an audit
