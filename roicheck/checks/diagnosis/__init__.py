"""Why a kernel is wrong.

Each case leaves `evidence`. When a run is over, `conclusion` reads all of it: `search` tries
`suspects`, `variations` and `fitting` on it, `conditions` says what the failing cases share, and
`weights` probes the kernel. `patterns` describes the wrong elements of one case.
"""
