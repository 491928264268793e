"""Running any ONNX model on a back end, through the back end's own importer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roicheck.errors import FallsBack, InputError, Skip
from roicheck.runtime.frameworks import adapter, require_installed

# Takes arrays by name, ignores those that the model has no port for, and gives the outputs.
Compiled = Callable[[Mapping[str, Any]], list[Any]]

_MOST_CHARACTERS = 300


@dataclass(frozen=True)
class BackEnd:
    name: str
    version: str
    open_model: Callable[[bytes, Path | None], Compiled]

    @staticmethod
    def named(impl: str) -> "BackEnd":
        if impl.partition(":")[0] not in ("onnxruntime", "openvino"):
            raise InputError(
                f"an ONNX model runs on onnxruntime:PROVIDER or openvino:DEVICE, not {impl}"
            )
        require_installed("onnxruntime")
        module = adapter(impl, "cpu")
        return BackEnd(impl, module.VERSION, module.model_opener())

    def compile(self, model: bytes, weights: Path | None = None) -> Compiled:
        """Compile a model. Compiling it or calling it raises FallsBack if the back end fails.

        A whole model comes with the folder of its `weights`, and may use other devices as it would
        in production. A part of a model must run on the back end alone.
        """
        with self._failing():
            compiled = self.open_model(model, weights)

        def run(feeds: Mapping[str, Any]) -> list[Any]:
            with self._failing():
                return compiled(feeds)

        return run

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except (Skip, MemoryError):
            raise
        except Exception as error:  # the frameworks' errors share no other base
            said = " ".join(str(error).split())
            said = said if len(said) <= _MOST_CHARACTERS else "…" + said[-_MOST_CHARACTERS:]
            raise FallsBack(f"{self.name} cannot run it: {said}") from None


def _on_the_cpu(model: bytes, weights: Path | None) -> Compiled:
    from roicheck.runtime.frameworks.providers import CPU

    return CPU.open_model(model, weights)


STAND_IN = BackEnd("onnxruntime", "", _on_the_cpu)  # runs what another back end cannot
