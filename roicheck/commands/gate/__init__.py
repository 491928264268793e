"""The CI gate: results judged against waivers, a baseline and an older implementation."""

from roicheck.core.account import SLOWER, WRONG

__all__ = ["SLOWER", "WRONG"]
