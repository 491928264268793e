"""Calling the built-in CUDA launchers on the emulator. Importing this loads the stand-in driver,
so only scripts that run in a process of their own may do so."""

import numpy as np

from roicheck.emulator.machine import Races
from roicheck.emulator.watch import Watch
from roicheck.runtime import emulated

emulated.start(lambda error: None)


def emulate(launcher, into, is_valid=True, is_reversed=False, **arguments):
    """Fill `into`, which is a NumPy array or a tuple of them. Invalid input may cause races."""
    from roicheck.cuda.runtime import cuda

    outputs = into if isinstance(into, tuple) else (into,)
    with emulated.watched(Watch(Races.ALL if is_valid else Races.NONE, is_reversed)):
        for name, value in arguments.items():
            if isinstance(value, np.ndarray) and name != "output_size":
                arguments[name] = cuda.to_device(np.ascontiguousarray(value))
        targets = tuple(map(cuda.to_device, outputs))
        launcher(into=targets if isinstance(into, tuple) else targets[0], **arguments)
        for output, target in zip(outputs, targets, strict=True):
            output[...] = target.copy_to_host()
    return into
