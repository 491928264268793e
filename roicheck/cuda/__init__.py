"""The built-in Numba CUDA kernels, a module per operator.

Each module has the launchers `<op>` and `<op>_grad`. They take C-contiguous device arrays that are
already validated, fill all of `into` on the default stream, and return without synchronising.
"""
