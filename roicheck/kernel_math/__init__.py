"""The scalar maths that the CPU and CUDA kernels share, and their disk cache."""
