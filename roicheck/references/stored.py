"""The answers to the standard suite's cases, kept on disk for the next run.

An entry is named by a hash of its question and of all the code that could answer it, and starts
with a checksum. So an entry that is stale or damaged is never used, and is only worked out again.
"""

import hashlib
import os
import pickle
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from roicheck.core.expected import Answer
from roicheck.core.implementation import digest
from roicheck.core.model import Case
from roicheck.errors import InputError
from roicheck.host import files

_PACKAGE = Path(__file__).parents[1]
_MOST_ELEMENTS = 2**18  # of an answer, beyond which reading it would save little
_MOST_BYTES = 2**29  # of all entries, beyond which they are deleted
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def remembered(case: Case, question: tuple[object, ...], compute: Callable[[], Answer]) -> Answer:
    """The answer to a question about a case. Only the standard suite's answers are stored."""
    is_standard = case.id.partition("/")[2] in case.op.samples.standard
    if not (is_standard and case.id.startswith(f"{case.op.name}/")):
        return compute()
    path = folder() / digest(case.inputs, case.attrs, *question, _code_digest())
    with suppress(OSError):
        entry = path.read_bytes()
        checksum, body = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(body).digest():
            return pickle.loads(body)
    answer = compute()
    if sum(expected.value.size for expected in answer.values()) <= _MOST_ELEMENTS:
        _store(path, answer)
    return answer


def folder() -> Path:
    return files.cache_folder() / "answers"


def _store(path: Path, answer: Answer) -> None:
    """Write an entry, unless the disk refuses it or the answer holds a local function."""
    with suppress(OSError, InputError, pickle.PicklingError, AttributeError):
        _make_room(path.parent)
        body = pickle.dumps(answer, protocol=5)
        with files.replacing(path) as partial:
            partial.write_bytes(hashlib.sha256(body).digest() + body)


@cache
def _make_room(folder: Path) -> None:
    """Empty the folder if it has grown too large, as it does over many versions and seeds."""
    if folder.exists() and sum(entry.stat().st_size for entry in os.scandir(folder)) > _MOST_BYTES:
        shutil.rmtree(folder, ignore_errors=True)


@cache
def _code_digest() -> str:
    sources = (path for part in ("core", "ops", "references") for path in _modules(part))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{code.hexdigest()} {np.__version__}"


def _modules(package: str) -> list[Path]:
    return sorted((_PACKAGE / package).rglob("*.py"))
