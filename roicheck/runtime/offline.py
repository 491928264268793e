"""Testing a kernel on a device without Python.

The checks never choose an input by looking at an output, except to locate a failure. So `export`
can run them against a recorder, and `run` later answers the same calls from the device's dumps.
"""

import json
from collections import Counter
from dataclasses import replace

import numpy as np

from roicheck.core.implementation import Call, Capabilities, digest
from roicheck.core.model import Case
from roicheck.ops import TARGETS

FORMAT = "roicheck-export"
VERSION = 1
# The revision of how calls are drawn, which a device need not know. It is 1 if a manifest omits it.
REVISION = 4
MANIFEST = "manifest.json"


def capabilities(name: str, convention: str | None, revision: int = REVISION) -> Capabilities:
    conventions = {target.op.name: convention for target in TARGETS.values() if convention}
    # The calls depend on the convention, which before revision 4 was never that of a case.
    is_port = revision >= 4 and not convention
    return Capabilities(name, "offline", tuple(TARGETS), conventions, is_port=is_port)


class Keys:
    """Names a call by its case and its contents. A repeat of a call gets a name of its own."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def of(self, call: Call) -> str:
        attrs = json.dumps(call.case.attrs, sort_keys=True)
        contents = digest(call.inputs, call.target.name, call.case.id, attrs, call.poison)
        self._seen[contents] += 1
        return f"{contents}-{self._seen[contents]}"


def varied(case: Case, revision: int) -> Case:
    """The other values that an export of this revision holds for a case."""
    # Before revision 3, a declared operator's standard cases were varied as any others are.
    seen = case if revision >= 3 else replace(case, id="")
    other = replace(case.op.samples.varied(seen, 1), id=case.id)
    # Before revision 2, unpool's indices moved by one element rather than by whole planes.
    if revision < 2 and "indices" in case.inputs:
        return other.with_inputs(indices=np.roll(case.inputs["indices"], 1))
    return other
