"""The folder where calls are kept while a program runs, and the choice of which to keep.

A call is written at once, so it survives a crash. All of a program's processes share the folder.
"""

from __future__ import annotations

import fcntl
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

VARIABLE = "ROICHECK_CAPTURE"  # names the folder

USUAL_CALLS = 8

REPEATED = "no room for more with the same node, attributes and shapes"
EMPTY = "its output is empty, as an earlier call's is"
TOO_MANY = "past --max-calls"
TOO_LARGE = "past --max-bytes"

Record = dict[str, Any]


class TraceBuffer:
    """A bounded store of a program's calls, which prefers varied ones.

    A call is a record of `op`, `node`, `attributes`, `types`, `shapes`, `trains`, `bytes` and
    `source`. At most `most_calls` of each operator are kept, and `most_bytes` in all. Without
    `most_calls`, an operator has USUAL_CALLS, or one for each of its nodes if that is more. Once a
    limit is reached, a new call displaces one that repeats another's node, settings and shapes.
    Failing that, at the limit on calls, it displaces an empty call or one with commoner settings.
    The index changes only under a file lock.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def create(self, watched: dict[str, bool], most_calls: int | None, most_bytes: float) -> None:
        """Start an empty buffer. `watched` says of each operator whether it has a gradient."""
        limits = {"most_calls": most_calls, "most_bytes": most_bytes}
        seen = {"last_id": 0, "kept": [], "left": {}, "compiles": False}
        self._write({"watched": watched, **limits, **seen})

    def read(self) -> Record:
        return json.loads((self.folder / "index.json").read_text())

    def offer(self, call: Record) -> tuple[Record | None, bool]:
        """Offer a call. Return the kept call that stands for it, if any, and whether that is new.

        Every call is kept while there is room. After that, calls give way to more varied ones.
        """
        with self._index() as index:
            kept, op = index["kept"], call["op"]
            if _is_empty(call) and any(_is_empty(other) for other in kept if other["op"] == op):
                _count(index, op, EMPTY)
                return None, False
            twins = [other for other in kept if _form(other) == _form(call)]
            if twins and _limit_passed(index, [*kept, call]):
                _count(index, op, REPEATED)
                return next(filter(self.lacks_gradients, twins), twins[0]), False
            evicted, refusal = _making_room(index, call)
            if refusal:
                _count(index, op, refusal)
                return None, False
            for other, reason in evicted:
                _count(index, other["op"], reason)
                kept.remove(other)
                for path in self.folder.glob(f"{other['id']}.*"):
                    path.unlink()
            index["last_id"] += 1
            index["kept"].append({**call, "id": index["last_id"]})
            return index["kept"][-1], True

    def leave(self, op: str, reason: str) -> None:
        """Count a call that cannot be kept."""
        with self._index() as index:
            _count(index, op, reason)

    def note_compiling(self) -> None:
        """Record that the program has called torch.compile."""
        with self._index() as index:
            index["compiles"] = True

    def save(self, call: Record, arrays: Record) -> None:
        """Save a call's inputs and its output."""
        with self._index():
            self._save(call, "forward", arrays)

    def lacks_gradients(self, call: Record) -> bool:
        return not self._path(call, "backward").exists()

    def save_gradients(self, call: Record, gradients: Record, forward: Record | None) -> None:
        """Save the first gradients to arrive. Those of a repeat come with its own `forward`."""
        with self._index() as index:
            if call in index["kept"] and self.lacks_gradients(call):
                if forward:
                    self._save(call, "forward", forward)
                self._save(call, "backward", gradients)

    def load(self, call: Record, part: str) -> Record:
        """Load one part of a call. It is empty if the program ended before the part was saved."""
        if not self._path(call, part).exists():
            return {}
        with np.load(self._path(call, part), allow_pickle=False) as arrays:
            return dict(arrays)

    def _path(self, call: Record, part: str) -> Path:
        return self.folder / f"{call['id']}.{part}.npz"

    def _save(self, call: Record, part: str, arrays: Record) -> None:
        np.savez(partial := self.folder / "partial.npz", **arrays)
        partial.replace(self._path(call, part))

    @contextmanager
    def _index(self) -> Iterator[Record]:
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield (index := self.read())
                self._write(index)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing would not do, after a fork

    def _write(self, index: Record) -> None:
        (partial := self.folder / "partial.json").write_text(json.dumps(index))
        partial.replace(self.folder / "index.json")


def _count(index: Record, op: str, reason: str) -> None:
    reasons = index["left"].setdefault(op, {})
    reasons[reason] = reasons.get(reason, 0) + 1


def _settings(call: Record) -> str:
    """A key of a call's node, its attributes, its dtypes and whether it trains."""
    return json.dumps([call["node"], call["attributes"], call["types"], call["trains"]])


def _form(call: Record) -> str:
    """A key of a call's operator, settings and shapes."""
    return json.dumps([call["op"], _settings(call), call["shapes"]])


def _limit_passed(index: Record, calls: list[Record]) -> str | None:
    for op, count in Counter(call["op"] for call in calls).items():
        nodes = {call["node"] for call in calls if call["op"] == op}
        if count > (index["most_calls"] or max(USUAL_CALLS, len(nodes))):
            return TOO_MANY
    return TOO_LARGE if sum(call["bytes"] for call in calls) > index["most_bytes"] else None


def _making_room(index: Record, new: Record) -> tuple[list[tuple[Record, str]], str | None]:
    """The calls to evict for a new one, each with its reason, or else the limit that refuses it."""
    kept, evicted = list(index["kept"]), []
    while limit := _limit_passed(index, [*kept, new]):
        rivals = [call for call in kept if limit == TOO_LARGE or call["op"] == new["op"]]
        forms = Counter(map(_form, rivals))
        repeats = [call for call in rivals if forms[_form(call)] > 1]
        if repeats and not _is_empty(new):
            evicted.append((max(reversed(repeats), key=lambda c: forms[_form(c)]), REPEATED))
        elif limit == TOO_MANY and (call := _least_informative(rivals, new)):
            evicted.append((call, TOO_MANY))
        else:
            return [], limit
        kept.remove(evicted[-1][0])
    return evicted, None


def _least_informative(kept: list[Record], new: Record) -> Record | None:
    """The call to evict for a new one: an empty one, or the last with the commonest settings."""
    if _is_empty(new):
        return None
    counts = Counter(map(_settings, kept))
    last = max(reversed(kept), key=lambda call: (_is_empty(call), counts[_settings(call)]))
    is_rarer = counts[_settings(new)] + 1 < counts[_settings(last)]
    return last if is_rarer or _is_empty(last) else None


def _is_empty(call: Record) -> bool:
    return 0 in call["shapes"]["out"]
