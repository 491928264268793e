"""The kernels by which the checks and the diagnosis may be tuned."""
