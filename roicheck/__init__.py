"""Verify and time the kernels of detection and video operators."""

__version__ = "0.1.0"
