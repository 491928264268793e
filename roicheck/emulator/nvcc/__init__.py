"""How nvcc builds a library for the emulator: with readable PTX, and linked to the stand-in."""

from pathlib import Path

from roicheck.emulator import stand_in
from roicheck.emulator.kernel import CAPABILITY


def flags() -> list[str]:
    virtual, driver = "compute_{}{}".format(*CAPABILITY), stand_in.built()
    return [
        *(f"-arch={virtual}", f"-code={virtual}", "--no-compress", "-lineinfo"),
        *("-cudart=none", "-cudadevrt=none", f"-L{driver.parent}", f"-l:{driver.name}"),
        "--default-stream=legacy",  # streams are all alike here; per-thread would rename each call
        # With -Bsymbolic the library's own structs.c is used, even if a real runtime is loaded.
        *(str(Path(__file__).with_name("structs.c")), "-Xlinker=-Bsymbolic"),
    ]
