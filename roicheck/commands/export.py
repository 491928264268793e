"""Writing the calls that a device has to make."""

import json
import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from roicheck.checks.verify import prepare, verify
from roicheck.commands.session import Job
from roicheck.core import layouts
from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array, as_parts, bits, is_extension
from roicheck.core.implementation import Call, Implementation, Outcome, digest, poison_value
from roicheck.core.model import Case, Spec, Target
from roicheck.core.request import Request
from roicheck.errors import InputError, Skip
from roicheck.fixtures.write import write_cases
from roicheck.host import files
from roicheck.ops import target_named
from roicheck.runtime import native, offline
from roicheck.runtime.compiling import INCLUDE

DRIVER, HEADER = "offline_driver.c", "roicheck.h"
_DECLARED = "#define DECLARED(X)"
# A standard case past this size would be most of the export, so it has to be asked for by name.
_UNASKED_BYTES = 2**24
_ABSENT = ("-", 0, 0, 0, 0, 0, 0)  # an optional tensor, in calls.txt


class Recorder(Implementation):
    """An implementation that answers as the reference does, and writes down each call."""

    def __init__(self, folder: Path, request: Request, suffix: str) -> None:
        self.capabilities = offline.capabilities("export", request.convention)
        self.folder, self.suffix = folder, suffix
        self.layout = layouts.named(request.layout or "NCHW")
        # The stamp is in every output's name, so that another export's dump is never accepted.
        self.stamp = secrets.token_hex(3)
        self.keys = offline.Keys()
        self.log: list[dict[str, Any]] = []

    def call(self, call: Call) -> Outcome:
        inputs, outputs = call.laid_out(self.layout)
        self.log.append(
            {
                "key": self.keys.of(call),
                "op": call.target.name,
                "case": call.case.id,
                "attrs": call.case.attrs,
                "inputs": {name: self._input(call, name, array) for name, array in inputs.items()},
                "outputs": {name: self._output(call, name, spec) for name, spec in outputs.items()},
            }
        )
        return Outcome(call.target.compute(call.case, call.convention))

    def _input(self, call: Call, name: str, array: Array) -> dict[str, Any]:
        return self._describe(call, name, self._store(array), Spec(array.shape, array.dtype))

    def _output(self, call: Call, name: str, spec: Spec) -> dict[str, Any]:
        file = f"outputs/{len(self.log):05}.{call.target.name}.{name}.{self.stamp}{self.suffix}"
        entry = self._describe(call, name, file, spec) | {"poison": _poison_bits(call, spec.dtype)}
        if name in call.target.updates:
            entry["inplace"] = call.target.updates[name]
        return entry

    def _store(self, array: Array) -> str:
        name = f"inputs/{digest({'': array})}{self.suffix}"
        with files.replacing(self.folder / name) as partial, partial.open("wb") as file:
            if self.suffix == ".bin":
                file.write(array.tobytes())
            else:
                # The .npy format has no bfloat16 or float8.
                np.save(file, bits(array) if is_extension(array.dtype) else array)
        return name

    def _describe(self, call: Call, name: str, file: str, spec: Spec) -> dict[str, Any]:
        return {
            "file": file,
            "dtype": spec.dtype.name,
            "shape": spec.shape,
            "bytes": spec.nbytes,
            "layout": call.layout_of(name, self.layout).name,
            "logical_shape": call.spec_of(name).shape,
        }


def _poison_bits(call: Call, dtype: np.dtype) -> int:
    """The bits of one element of poison, or of each part of a complex one."""
    return int(bits(as_parts(poison_value(call.poison, dtype))).flat[0])


def export(
    request: Request, jobs: Iterable[Job], folder: Path, suffix: str
) -> tuple[int, dict[str, str]]:
    """Write an export. Return the number of calls, and the reason for each case left out."""
    recorder = Recorder(folder, request, suffix)
    unasked = not (request.cases or request.fixtures) and request.suite == "standard"
    cases: dict[str, Case] = {}
    left_out = {}
    for target, entry in jobs:
        case = entry.load()
        if unasked and _output_bytes(case) > _UNASKED_BYTES:
            left_out[case.id] = "it is large; name it with --case to export it"
            continue
        try:
            received = prepare(request, recorder, target, case).case
        except Skip as reason:
            left_out[case.id] = str(reason)
            continue
        if target.gradient or case.id not in cases:
            cases[case.id] = received.as_fixture()
        verify(request, recorder, target, case, diagnose=False)
    if not cases:
        raise InputError("no case is left to export")
    manifest = {
        "format": offline.FORMAT,
        "version": offline.VERSION,
        "revision": offline.REVISION,
        "operators": [os.path.relpath(file, folder) for file in request.operators],
        "ops": list(request.ops or dict.fromkeys(call["op"] for call in recorder.log)),
        "seed": request.seed,
        "dtype": request.dtype,
        "layout": recorder.layout.name,
        "convention": request.convention,
        "checks": request.checks,
        "fixtures": _write_fixtures(folder, cases.values()),
        "calls": recorder.log,
    }
    (folder / "outputs").mkdir(exist_ok=True)
    if suffix == ".bin":
        files.write_text(folder / "calls.txt", "".join(map(_line, recorder.log)))
        _write_driver(folder, dict.fromkeys(call["op"] for call in recorder.log))
    else:
        (folder / "calls.txt").unlink(missing_ok=True)
    files.write_text(folder / offline.MANIFEST, json.dumps(manifest) + "\n")
    return len(recorder.log), left_out


def _write_driver(folder: Path, kernels: Iterable[str]) -> None:
    """Copy the C driver and its header, and tell the driver of the declared kernels."""
    declared = "".join(f" X({name})" for name in kernels if target_named(name).op.file)
    for name in (DRIVER, HEADER):
        source = (INCLUDE / name).read_text("utf-8")
        files.write_text(folder / name, source.replace(_DECLARED, _DECLARED + declared))


def _output_bytes(case: Case) -> int:
    return sum(spec.nbytes for spec in case.signature.outputs(case).values())


def _write_fixtures(folder: Path, cases: Iterable[Case]) -> list[str]:
    by_file: dict[str, list[Case]] = {}
    for case in cases:
        by_file.setdefault(f"cases/{case.id.partition('/')[0]}.h5", []).append(case)
    for name, group in by_file.items():
        write_cases(folder / name, group)
    return list(by_file)


def _line(call: dict[str, Any]) -> str:
    """A call as words that C can read with fscanf, in the numbers of roicheck.h."""
    target = target_named(call["op"])
    fields = [*_attribute_words(target, call["attrs"]), *_input_words(target, call["inputs"])]
    words = [call["op"], len(fields), *(word for field in fields for word in field)]
    updated = [name for name in target.updates if name in call["outputs"]]
    for part, names in (("inputs", target.inputs), ("outputs", [*target.returned, *updated])):
        words.append(len(names))
        for tensor in map(call[part].get, names):
            words += _tensor_words(tensor) if tensor else _ABSENT
    return " ".join(map(str, words)) + "\n"


def _tensor_words(tensor: dict[str, Any]) -> list[Any]:
    layout, shape = layouts.named(tensor["layout"]), tensor["logical_shape"]
    words = [tensor["file"], tensor["bytes"], tensor.get("poison", 0)]
    words += [native.DTYPES.index(tensor["dtype"]), native.ORDERS.index(layout.order)]
    return [*words, layout.block, len(shape), *shape]


def _input_words(target: Target, given: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield the pairs of a word and a number that describe the inputs.

    `<x 0` gives a name of input 0, for ROICHECK_SCRATCH. `>x 0` says that input 0 is updated in
    place. The updated inputs are the last outputs, in this order. `?bias 4` says that input 4 is
    given, and is only for a kernel that names it in ROICHECK_TAKES.
    """
    for word in dict.fromkeys([*target.inputs, *target.signature.nested, "grad_out"]):
        yield from ((f"<{word}", target.inputs.index(name)) for name in target.inputs_called(word))
    for name in (name for name in target.updates.values() if name in given):
        yield f">{name}", target.inputs.index(name)
    for name in (name for name in target.signature.on_request if name in given):
        yield f"?{name}", target.inputs.index(name)


def _attribute_words(target: Target, attrs: Attrs) -> Iterator[tuple[str, float]]:
    """Pairs of a word and a number: the struct's fields, and then the table of all attributes.

    In the table, `@strides 1 @strides 2` is a tuple, `@mode=nearest 0` text and `@scale= 0` None.
    """
    yield from native.attribute_fields(target, attrs).items()
    for name, value in attrs.items():
        yield from ((f"@{name}", number) for number in native.numbers_of(value))
        if not native.numbers_of(value):
            yield f"@{name}={quote(value or '')}", 0
