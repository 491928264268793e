"""How many noisy runs an estimated bound gets: no more than the verdict needs."""

from typing import NamedTuple

# A run is two evaluations of the reference, with equal and opposite noise.
FEW, MANY = 2, 32


class Stage(NamedTuple):
    runs: int
    clear: float  # a kernel within this share of the bound needs no later stage


# Among a million elements, one run overrates some bound up to 3.5 times, and two up to 2.7 times.
STAGES = (Stage(1, 1 / 5), Stage(FEW, 1 / 3), Stage(MANY, 1))
