"""The built-in CPU kernels, a module per operator.

A launcher takes validated, C-contiguous arrays and fills `into`. Work is split so that one thread
owns each output element and sums it in a fixed order, which makes results bit-identical for any
number of threads. NUMBA_NUM_THREADS limits that number.
"""
