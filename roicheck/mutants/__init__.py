"""Wrong kernels that need no knowledge of an operator.

`selftest` plants them, and diagnosis tries them as causes.
"""
