"""Starting files for a user's own kernel, written from an operator's declaration."""

from roicheck.commands.starters import native, python
from roicheck.commands.starters.signature import signature_of
from roicheck.core.model import Target

_WRITERS = {"python": python.source, "c": native.c_source, "cuda": native.cuda_source}


def starter(target: Target, language: str) -> str:
    return _WRITERS[language](signature_of(target))
