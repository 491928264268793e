"""Writing a trace buffer's calls as a fixture, with a summary of what was kept and left."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from roicheck.commands import records
from roicheck.commands.capture.hook.trace_buffer import Record, TraceBuffer
from roicheck.commands.capture.translation import Translation
from roicheck.core import dtypes
from roicheck.core.limits import Limits
from roicheck.core.model import Case
from roicheck.errors import RoicheckError, Skip, some
from roicheck.fixtures.write import write_cases


@dataclass
class FixtureWriter:
    trace: TraceBuffer
    table: Mapping[str, Translation]
    conventions: tuple[str, ...]
    limits: Limits
    path: Path
    kept: list[str] = field(default_factory=list)  # a line for each case
    wrong: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)  # the cases that lack their output
    left: Counter[tuple[str, str]] = field(default_factory=Counter)  # by operator and reason
    compiles: bool = False  # whether the program called torch.compile

    def write(self) -> None:
        """Write the fixture, unless there is no case for it."""
        index = self.trace.read()
        self.compiles = index["compiles"]
        for op, reasons in index["left"].items():
            self.left.update({(self.table[op].op, reason): n for reason, n in reasons.items()})
        cases = self._cases()
        if first := next(cases, None):
            write_cases(self.path, chain([first], cases))

    def summary(self) -> list[str]:
        seen = len(self.kept) + self.left.total()
        lines = [f"kept {len(self.kept)} of {seen} call(s)" + f" in {self.path}" * bool(self.kept)]
        lines += [f"  {line}" for line in self.kept]
        lines += [f"left {op}, {n} call(s): {why}" for (op, why), n in sorted(self.left.items())]
        if self.compiles:
            lines.append("torch.compile ran with backend='eager', so no compiled kernel was judged")
        if not seen:
            lines.append(f"no call was seen of {', '.join(self.table)}")
        if self.unjudged:
            lines.append(f"the model's own results cannot be judged in {some(self.unjudged, 4)}")
        if self.wrong:
            lines.append(f"the model's own results are wrong in {some(self.wrong, 4)}. To see how:")
            lines.append(f"  {records.command(self.path, ())}")
        if self.kept:
            lines += ["to test a kernel on them:", f"  {records.command(self.path, (), 'KERNEL')}"]
        return lines

    def _cases(self) -> Iterator[Case]:
        """Yield the cases one at a time, since they may be large."""
        numbers: Counter[str] = Counter()
        for call in sorted(self.trace.read()["kept"], key=lambda call: call["op"]):
            try:
                case = self._case(call)
            except (RoicheckError, Skip) as reason:
                self.left[self.table[call["op"]].op, str(reason)] += 1
                continue
            numbers[case.op.name] += 1
            name = f"{case.op.name}_{numbers[case.op.name]}"
            # A kernel that is right must not fail for differing from a model that is wrong.
            if records.is_wrong(case, self.path):
                self.wrong.append(name)
                case = replace(case, trusted=False)
            if not case.expected.keys() & case.signature.returns.keys():
                self.unjudged.append(name)
            self.kept.append(f"{name}: {_described(case)}")
            yield replace(case, id=f"{self.path.stem}/{name}")

    def _case(self, call: Record) -> Case:
        arrays = self.trace.load(call, "forward")
        if not arrays:
            raise Skip("it could not be saved")
        for name, array in (arrays | self.trace.load(call, "backward")).items():
            was_widened = call["types"].get(name.removeprefix("grad_")) == "bfloat16"
            arrays[name] = dtypes.cast(array, dtypes.named("bfloat16")) if was_widened else array
        translation, values = self.table[call["op"]], call["attributes"] | arrays
        case = translation.case(translation.op, values, self.conventions, self.limits)
        return replace(case, source=call["source"])


def _described(case: Case) -> str:
    floating = [name for name, tensor in case.signature.inputs.items() if tensor.is_real]
    shapes = (f"{name} {'×'.join(map(str, case.inputs[name].shape))}" for name in floating[:2])
    remarks = ["with gradients"] * case.has_output_gradients
    remarks += ["without its output"] * (not case.expected.keys() & case.signature.returns.keys())
    return ", ".join([*shapes, case.dtype.name, *remarks])
