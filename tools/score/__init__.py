"""The score: how many wrong kernels each judge catches, and how many right ones it refuses.

A `problem` is a declared operator with an example call, and a `kernel` is a right or a wrong
solution of one. `judges` gives the verdicts, `labels` grades their diagnoses, and `proof` shows
without any judge which kernels are wrong. docs/score.md describes the method.
"""
