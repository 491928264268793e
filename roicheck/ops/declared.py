"""Loading users' operators from their files into the registry."""

import copyreg
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from roicheck.core.model import Operator
from roicheck.declare import DECLARED
from roicheck.errors import InputError, RoicheckError, Unavailable
from roicheck.host import imports
from roicheck.ops import OPERATORS, REGISTRY

# For each file, its source as it was last loaded, and its operators.
_loaded: dict[Path, tuple[bytes, list[Operator]]] = {}
_loading: set[Path] = set()


def use(files: Iterable[Path]) -> None:
    """Register the operators that these files now declare, and drop those of any other file."""
    REGISTRY.use([op for file in dict.fromkeys(map(Path.resolve, files)) for op in load(file)])


def load(file: Path) -> list[Operator]:
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"--operators {file}: {error.strerror}") from None
    if file in _loading:
        raise InputError(
            f'{file} runs roicheck on import; put that under if __name__ == "__main__"'
        )
    if file not in _loaded or _loaded[file][0] != source:
        _loading.add(file)
        try:
            _loaded[file] = source, _declared_by(file, source)
        finally:
            _loading.remove(file)
    return _loaded[file][1]


def _declared_by(file: Path, source: bytes) -> list[Operator]:
    DECLARED.pop(file, None)
    module = sys.modules[f"operators_{file.stem}"] = ModuleType(f"operators_{file.stem}")
    module.__file__ = str(file)
    imports.borrow(file.parent)
    try:
        exec(compile(source, file, "exec"), vars(module))
    except ModuleNotFoundError as error:
        raise Unavailable(f"{file} needs a package that is missing: {error}") from None
    except (Exception, SystemExit) as error:
        raise _located(error, file) from None
    # Operators that the file imports from other files count too.
    held = [id(value) for value in vars(module).values()]
    found = [
        declaration
        for home, declarations in DECLARED.items()
        for declaration in declarations.values()
        if home == file or id(declaration.function) in held
    ]
    if not found:
        raise InputError(f"{file} declares no operator; decorate a function with @operator(...)")
    return [declaration.operator(file) for declaration in found]


def _located(error: BaseException, file: Path) -> InputError:
    """Wrap an error in an InputError that names the line of the user's file."""
    if isinstance(error, SyntaxError):
        return InputError(f"{error.filename}, line {error.lineno}: {error.msg}", error.text or "")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    what = str(error) if isinstance(error, RoicheckError) else f"{type(error).__name__}: {error}"
    if not frames:
        return InputError(f"{file}: {what}")
    return InputError(f"{file}, line {frames[-1].lineno}: {what}", f"  {frames[-1].line}")


def _found_again(file: Path | None, name: str, absent: frozenset[str]) -> Operator:
    known = OPERATORS.get(name)
    if file and not (known and known.file == file):
        return next(op for op in load(file) if op.name == name).without(absent)
    return OPERATORS[name].without(absent)


# An operator holds functions that cannot be pickled, so it is pickled by name.
copyreg.pickle(Operator, lambda op: (_found_again, (op.file, op.name, op.signature.absent)))
