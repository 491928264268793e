"""Timing a kernel inside its worker: the clocks, the floor, and calls that cannot be gamed."""
