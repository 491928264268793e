"""A folder of outputs that a device dumped, as an implementation."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from roicheck.core import layouts
from roicheck.core.dtypes import Array, is_extension
from roicheck.core.implementation import Call, Crash, Implementation, Malformed, Outcome
from roicheck.core.model import Case, Spec
from roicheck.core.request import Request
from roicheck.errors import InputError, Message, Skip
from roicheck.runtime import offline


class Dumps(Implementation):
    def __init__(self, request: Request) -> None:
        self.folder = Path(str(request.impl))
        path = self.folder / offline.MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] != offline.FORMAT or manifest["version"] > offline.VERSION:
                raise ValueError("it is of another format, or of a newer version")
            self.layout = layouts.named(manifest["layout"])
            self._files = {
                call["key"]: {
                    name: (self._inside(out["file"]), out["dtype"])
                    for name, out in call["outputs"].items()
                }
                for call in manifest["calls"]
            }
            fixtures = tuple(map(self._inside, manifest["fixtures"]))
            ops, checks = tuple(manifest["ops"]), tuple(manifest["checks"])
            fixed = {name: manifest[name] for name in ("seed", "dtype", "layout")}
            exported = tuple(dict.fromkeys(call["op"] for call in manifest["calls"]))
            self._revision = int(manifest.get("revision", 1))
            if self._revision > offline.REVISION:
                raise ValueError("it is from a newer roicheck")
            theirs = (self.folder / file for file in manifest.get("operators", ()))
            request = replace(request, operators=request.operators or tuple(theirs))
            capabilities = offline.capabilities(
                request.impl_name, manifest["convention"], self._revision
            )
            self.capabilities = replace(capabilities, targets=exported)
            chosen = checks if request.checks == Request.checks else request.checks
            self.request = replace(request, seed=int(fixed["seed"]), checks=chosen)
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}; a folder comes from roicheck export"
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a usable manifest: {error}") from None
        if request.layout:
            request = replace(request, layout=layouts.named(request.layout).name)
        for name in (*fixed, "fixtures", "suite", "device"):
            if getattr(request, name) not in (getattr(Request, name), fixed.get(name)):
                raise InputError(
                    f"--{name} cannot be changed for {self.folder}: the export fixed it"
                )
        self.selection = replace(self.request, ops=request.ops or ops, fixtures=fixtures)
        self._keys = offline.Keys()

    def _inside(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"{name} is outside the folder")
        return self.folder / name

    def varied(self, case: Case) -> Case:
        return offline.varied(case, self._revision)

    def call(self, call: Call) -> Outcome:
        files = self._files.get(self._keys.of(call))
        if files is None:
            raise Skip("the export does not have the calls for this")
        _, specs = call.laid_out(self.layout)
        arrays = {name: _output(*files[name], spec) for name, spec in specs.items()}
        return Outcome({name: call.received(name, a, self.layout) for name, a in arrays.items()})


def _output(path: Path, exported_type: str, spec: Spec) -> Array:
    """Read one output. Older exports hold every integer output as int32."""
    if not (exported_type == "int32" != spec.dtype.name and spec.dtype.kind in "iu"):
        return _read(path, spec)
    array = _read(path, spec._replace(dtype=np.dtype(np.int32)))
    return narrow if ((narrow := array.astype(spec.dtype)) == array).all() else array


def _read(path: Path, spec: Spec) -> Array:
    if verdict := _device_verdict(path):
        raise verdict
    if not path.exists():
        raise _absence(path)
    try:
        if path.suffix == ".npy":
            array = np.array(np.load(path, mmap_mode="r"), order="C")
            array = array.astype(array.dtype.newbyteorder("="))
            is_bits = is_extension(spec.dtype) and array.dtype.kind in "uV"
            return array.view(spec.dtype) if is_bits else array
        if (size := path.stat().st_size) != spec.nbytes:
            length = "short" if size < spec.nbytes else "too long"
            raise Malformed(f"the dump {path} is {length}: {size} bytes, not {spec.nbytes}")
        return np.fromfile(path, np.uint8).view(spec.dtype).reshape(spec.shape)
    except (OSError, ValueError, EOFError) as error:
        raise Malformed(f"the dump {path} is short or damaged: {error}") from None


def _device_verdict(path: Path) -> Exception | None:
    """The error or skip that the device left in place of a dump, unless the dump is newer."""
    dumped = path.stat().st_mtime_ns if path.exists() else 0
    for ending, verdict in ((".error", Crash), (".skip", Skip)):
        marker = path.with_name(path.name + ending)
        if marker.is_file() and marker.stat().st_mtime_ns >= dumped:
            said = marker.read_text(errors="replace").strip()
            return verdict(said or f"the device left {marker.name}")
    return None


def _absence(path: Path) -> Exception:
    unstamped = path.stem.rpartition(".")[0]
    if older := next(path.parent.glob(f"{unstamped}.*{path.suffix}"), None):
        return Malformed(f"the dump {older} is stale: it answers another export, not {path.name}")
    return Malformed(Message(f"the dump {path} is missing", "a dump is missing"))
