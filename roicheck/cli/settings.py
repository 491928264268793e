"""The gate's settings file: roicheck.toml, or [tool.roicheck] in pyproject.toml."""

import os
import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from roicheck.errors import InputError, unknown

if TYPE_CHECKING:
    from roicheck.commands.gate.waivers import Waiver

_OWN, _SHARED = "roicheck.toml", "pyproject.toml"
# These options must be given each time, or a file could make the gate accept every change.
_COMMAND_LINE_ONLY = ("config", "update", "force", "help")
_IMPLEMENTATIONS = ("impl", "against", "reference")


class File(NamedTuple):
    """The file that was read, if any, and what it holds beside options."""

    path: Path | None = None
    waivers: Sequence["Waiver"] = ()

    def require_known(self) -> None:
        """Refuse a mistyped waiver, once the declared operators are known."""
        with _blaming(self.path or Path()):
            for waiver in self.waivers:
                waiver.require_known()


def apply(context: click.Context, parameter: click.Parameter, path: Path | None) -> File:
    """Make the values in the named settings file, or the nearest, the options' defaults."""
    path = path or _nearest()
    if path is None:
        return File()
    from roicheck.commands.gate.waivers import Waiver

    with _blaming(path):
        if not (table := _own_table(path)):
            raise InputError("it has no settings for roicheck")
        waivers = [Waiver.parse(entry) for entry in _listed(table.pop("waivers", []))]
        context.default_map = dict(_default(context, path, *item) for item in table.items())
    return File(path, waivers)


def refuse_unread_impl() -> None:
    """Refuse to test the built-in kernels by default where a settings file names others."""
    impl = "numba"
    with suppress(InputError):
        if path := _nearest():
            with _blaming(path):
                impl = _own_table(path).get("impl", impl)
    if impl != "numba":
        raise InputError(
            f"only gate reads {path}, which names {impl}; "
            "pass that as --impl, or --impl numba for the built-in kernels"
        )


def _nearest() -> Path | None:
    """The settings file in this folder or the nearest above. A pyproject.toml needs our table."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        own, shared = (Path(os.path.relpath(folder / name)) for name in (_OWN, _SHARED))
        if os.path.lexists(own):
            return own
        with _blaming(shared):
            if os.path.exists(shared) and _own_table(shared):
                return shared
    return None


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: TOML must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _own_table(path: Path) -> dict[str, Any]:
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tools = document.get("tool", {})
    if not isinstance(tools, dict) or not isinstance(tools.get("roicheck", {}), dict):
        raise InputError("[tool.roicheck] must be a table")
    if "roicheck" not in tools and (name := next(_lookalikes(document), None)):
        raise InputError(f"unknown table {name!r}; did you mean 'tool.roicheck'?")
    if path.name != _SHARED and "tool" not in document:
        return document
    if path.name != _SHARED and len(document) > 1:
        raise InputError("settings must all be at the top, or all under [tool.roicheck]")
    return tools.get("roicheck", {})


def _lookalikes(document: dict[str, Any]) -> Iterator[str]:
    """The tables that were probably meant for us, such as [roicheck] and [tools.roicheck]."""
    tops = {key: value for key, value in document.items() if isinstance(value, dict)}
    tables = [[key] for key in tops]
    tables += [[top, key] for top in tops for key in tops[top] if isinstance(tops[top][key], dict)]
    for keys in tables:
        if get_close_matches(keys[-1].lower(), ("roicheck", "tool.roicheck"), 1, 0.85):
            yield ".".join(keys)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _implementation(context: click.Context, impl: str, folder: Path) -> str:
    """Convert an `impl` that is relative to the settings' folder to one that works from here."""
    from roicheck.runtime.compiling import COMPILERS
    from roicheck.runtime.loading import is_bundled, registrar

    if not impl or is_bundled(impl) or folder == Path():
        return impl
    if where := registrar(impl):
        found = _implementation(context, where, folder)
        return impl if found == where else f"{impl.partition(':')[0]}:{found}"
    is_file = "/" in impl or Path(impl).suffix in (".py", ".so", *COMPILERS)
    if is_file or (folder / impl / "manifest.json").exists():
        return str(folder / impl)
    if (module := folder / f"{impl}.py").is_file():
        return str(module)
    # The name is a package. The worker searches for it where this process does.
    sys.path.append(searched := str(folder.absolute()))
    context.call_on_close(lambda: sys.path.remove(searched))
    return impl


def _default(context: click.Context, path: Path, key: str, value: Any) -> tuple[str, Any]:
    options = {
        spelling: option
        for option in context.command.params
        if option.name and option.name not in _COMMAND_LINE_ONLY
        for spelling in (option.opts[-1].removeprefix("--"), option.name)
    }
    if key not in options:
        raise unknown("key", key, [*options, "waivers"])
    option = options[key]
    assert option.name
    if option.name == "threshold" and isinstance(value, dict):
        value = [f"{op}={percent}".removeprefix("default=") for op, percent in value.items()]
    if option.name == "checks":
        value = ",".join(map(str, _listed(value)))
    repeatable = option.multiple or option.nargs == -1
    words = []
    for item in _listed(value) if repeatable else [value]:
        if isinstance(item, list | dict) or (
            isinstance(item, bool) and option.type is not click.BOOL
        ):
            raise InputError(f"{key} cannot be {item!r}")
        # Paths are relative to the file, so that it works from any folder.
        if option.name in _IMPLEMENTATIONS:
            item = _implementation(context, str(item), path.parent)
        words.append(str(path.parent / str(item) if isinstance(option.type, click.Path) else item))
    try:
        option.type_cast_value(context, words if repeatable else words[0])
    except click.BadParameter as error:
        raise InputError(f"{key}: {error.message}") from None
    return option.name, words if repeatable else words[0]
