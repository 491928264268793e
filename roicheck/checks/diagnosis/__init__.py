"""Diagnosis: finding why a kernel is wrong.

Each case leaves `evidence`. When a run is over, `conclusion` reads all of it: `search` tests the
hypotheses of `hypotheses` and `fitting`, `conditions` and `places` say what the failing cases
share, and `weights` probes the kernel. `patterns` describes the wrong elements of one case.
"""
