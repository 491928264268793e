"""The emulator's errors: a fault of the kernel, or a limit of the emulator."""


class Fault(Exception):
    """A kernel, or the code that launches it, has broken a rule of CUDA."""


class Trap(Fault):
    """A kernel has stopped itself, as a failed assertion does."""


class HostPointer(Fault):
    """A kernel has followed a pointer into the host's memory."""


class Unsupported(Exception):
    """The emulator lacks a feature, which the message names, as in "the instruction tex.2d"."""
