"""The gate's settings file: roicheck.toml, or [tool.roicheck] in pyproject.toml."""

import tomllib
from pathlib import Path
from typing import Any

import click

from roicheck.errors import InputError, unknown

# Recording a baseline must be asked for each time, or the gate would accept every change.
_COMMAND_LINE_ONLY = ("config", "update", "help")
_IMPLEMENTATIONS = ("impl", "against")


def apply(context: click.Context, parameter: click.Parameter, path: Path | None) -> list[Any]:
    """Make the file's values the options' defaults, and return its waivers."""
    path = path or next(filter(Path.exists, map(Path, ("roicheck.toml", "pyproject.toml"))), None)
    if path is None:
        return []
    from roicheck.gate.waivers import Waiver

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if path.name == "pyproject.toml" or "tool" in table:
            table = _table(
                "[tool.roicheck]", _table("[tool]", table.get("tool", {})).get("roicheck", {})
            )
        waivers = [Waiver.parse(entry) for entry in _listed(table.pop("waivers", []))]
        context.default_map = dict(_default(context, path, *item) for item in table.items())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: TOML must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    return waivers


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table")
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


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
        is_local = option.name in _IMPLEMENTATIONS and (path.parent / str(item)).exists()
        words.append(
            str(
                path.parent / str(item) if is_local or isinstance(option.type, click.Path) else item
            )
        )
    try:
        option.type_cast_value(context, words if repeatable else words[0])
    except click.BadParameter as error:
        raise InputError(f"{key}: {error.message}") from None
    return option.name, words if repeatable else words[0]
