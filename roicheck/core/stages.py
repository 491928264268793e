"""How many noisy runs an estimated bound gets: no more than the verdict needs."""

from typing import NamedTuple

# A run is two evaluations of the reference, with equal and opposite noise.
FEW, MANY = 2, 32


class Stage(NamedTuple):
    runs: int
    clear: float  # a kernel within this share of the bound needs no later stage


# One run overrates an element's σ fivefold less than once in a million times, and two runs seldom
# overrate it twofold.
STAGES = (Stage(1, 0.2), Stage(FEW, 0.5), Stage(MANY, 1))
