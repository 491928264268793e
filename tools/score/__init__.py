"""The score: how many wrong kernels each judge catches, and how many right ones it refuses.

A `problem` is a declared operator with an example call, and a `kernel` is a right or a wrong
solution of one. `judges` gives the verdicts, `labels` grades their diagnoses, and `proof` shows
without any judge which kernels are wrong. docs/reference/score.md describes the method.

Tune a check or a diagnosis on the development part only. Once a held-out kernel has guided a
change, move it to `development` and write a new one.
"""
