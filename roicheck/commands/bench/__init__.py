"""Timing kernels against one another, fairly."""
