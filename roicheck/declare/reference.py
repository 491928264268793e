"""The reference of a declared operator, which names the case in its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Arrays
from roicheck.core.expected import Answer
from roicheck.core.model import Case, Operator
from roicheck.errors import InputError
from roicheck.references.estimated import Estimated, Rules, Writes, reference_inputs
from roicheck.references.estimation import backend
from roicheck.references.estimation.calling import blaming, not_an_output

_FLOAT32 = np.dtype(np.float32)


class Run(NamedTuple):
    """The outcome of one plain call of the reference, without noise."""

    outputs: Arrays  # the returned outputs that are not None
    written: list[str]  # the inputs that the reference wrote to


class DeclaredReference(Estimated):
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        case.signature.outputs(case)  # outside `_naming`, since its errors already name the case
        with _naming(case):
            return super().forward(case, rules, full)

    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        with _naming(case):
            return super().gradient(case, rules, full)

    def run(self, case: Case) -> Run:
        """Call the reference in float32, since a CPU does not have every operation in 16 bits."""
        arrays, given = backend(self.arrays), {}
        for name, array in reference_inputs(case).items():
            tensor = case.signature.inputs[name]
            single = dtypes.cast(array, tensor.type_in(_FLOAT32)) if tensor.is_real else array
            with arrays.isolated():
                given[name] = arrays.from_numpy(single)
        writes = Writes(given, self.arrays)
        with _naming(case):
            with blaming(self.function), np.errstate(all="ignore"), arrays.isolated():
                returned = self.function(**self.with_complex(case.signature, given), **case.attrs)
            present = {name: item for name, item in returned.items() if item is not None}
            for item in (item for item in present.values() if not arrays.is_array(item)):
                raise not_an_output(item, f"a {self.arrays} array")
        return Run({name: arrays.to_numpy(a) for name, a in present.items()}, writes.written())


@contextmanager
def _naming(case: Case) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        sizes = case.signature.measure(case.attrs, case.inputs) | case.attrs
        listed = ", ".join(f"{name}={value}" for name, value in sizes.items())
        message = f"{case.op.name} with {listed or 'no axes'}: {error}"
        raise type(error)(message, error.details) from None


def require_updates(op: Operator, run: Run) -> None:
    for name in (name for name in run.written if not op.signature.inputs[name].inplace):
        raise InputError(
            f"the reference of {op.name} writes to its input {name}; declare that with "
            "Tensor(..., inplace=True), or write to a copy"
        )
