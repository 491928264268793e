"""The two ways in which the emulator stops: at a fault of the kernel's, or at a limit of ours."""


class Fault(Exception):
    """A kernel, or the code that launches it, has broken a rule of CUDA."""


class Trap(Fault):
    """A kernel has stopped itself, as a failed assertion does."""


class HostPointer(Fault):
    """A kernel has followed a pointer into the host's memory."""


class Unsupported(Exception):
    """The emulator cannot run this. The message names it, as in "the instruction tex.2d"."""
