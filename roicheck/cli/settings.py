"""The gate's settings file: roicheck.toml, or [tool.roicheck] in pyproject.toml."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from roicheck.errors import InputError, unknown

# Recording a baseline must be asked for each time, or the gate would accept every change.
_COMMAND_LINE_ONLY = ("config", "update", "help")
_IMPLEMENTATIONS = ("impl", "against")


def apply(context: click.Context, parameter: click.Parameter, path: Path | None) -> list[Any]:
    """Make the file's values the options' defaults, and return its waivers."""
    named = path is not None
    path = path or next(filter(Path.exists, map(Path, ("roicheck.toml", "pyproject.toml"))), None)
    if path is None:
        return []
    from roicheck.commands.gate.waivers import Waiver

    try:
        table = _own_table(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.name)
        # Without its settings, the gate would test the built-in kernels, and pass.
        if not table and (named or path.name != "pyproject.toml"):
            raise InputError("it has no settings for roicheck")
        waivers = [Waiver.parse(entry) for entry in _listed(table.pop("waivers", []))]
        context.default_map = dict(_default(context, path, *item) for item in table.items())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: TOML must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    return waivers


def _own_table(document: dict[str, Any], file_name: str) -> dict[str, Any]:
    if file_name != "pyproject.toml" and "tool" not in document:
        return document
    if file_name != "pyproject.toml" and len(document) > 1:
        raise InputError("settings must all be at the top, or all under [tool.roicheck]")
    tools = document.get("tool", {})
    if not isinstance(tools, dict) or not isinstance(tools.get("roicheck", {}), dict):
        raise InputError("[tool.roicheck] must be a table")
    if "roicheck" not in tools and (close := get_close_matches("roicheck", tools, 1, 0.8)):
        raise unknown("table", f"tool.{close[0]}", ["tool.roicheck"])
    return tools.get("roicheck", {})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_path(impl: str, folder: Path) -> bool:
    return (
        "/" in impl
        or ("." in impl and (folder / impl).is_file())
        or (folder / impl / "manifest.json").exists()
    )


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
        is_local = option.name in _IMPLEMENTATIONS and _is_path(str(item), path.parent)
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
