"""Running any ONNX model on a back end, through the back end's own importer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from roicheck.core.implementation import Crash, Timeout
from roicheck.errors import FallsBack, InputError, Skip
from roicheck.host.heap import kept_pages
from roicheck.runtime.frameworks import adapter, require_installed
from roicheck.runtime.pool import Assistant

# Takes arrays by name, ignores those that the model has no port for, and gives the outputs.
Compiled = Callable[[Mapping[str, Any]], list[Any]]

_ENDS = 160  # characters to show from either end of a long error


class BackEnd:
    """A back end in this process."""

    def __init__(self, impl: str) -> None:
        self.name, self._adapter = impl, adapter(impl, "cpu")
        self.version: str = self._adapter.VERSION

    @property
    def compiles_slowly(self) -> bool:
        """True if even the smallest model takes many milliseconds to compile."""
        return self.name.startswith("openvino")

    def compile(self, model: bytes, weights: Path | None = None) -> Compiled:
        """Compile a model. Compiling it or calling it raises FallsBack if the back end refuses.

        A whole model comes with the folder of its `weights`, and may use other devices as it would
        in production. A part of a model must run on the back end alone.
        """
        with self._refusing():
            compiled = self._adapter.open_model(model, weights)

        def run(feeds: Mapping[str, Any]) -> list[Any]:
            with self._refusing():
                return compiled(feeds)

        return run

    def close(self) -> None:
        pass

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (Skip, MemoryError):
            raise
        except Exception as error:  # the frameworks' errors share no other base
            lines = (
                line for line in str(error).splitlines() if not line.startswith("Exception from")
            )
            said = " ".join(" ".join(lines).split())
            said = said if len(said) <= 2 * _ENDS else f"{said[:_ENDS]} … {said[-_ENDS:]}"
            raise FallsBack(f"{self.name} cannot run it: {said}") from None


class Isolated(BackEnd):
    """A back end in a process of its own. If that dies or hangs, a call raises Crash."""

    def __init__(self, impl: str, timeout: float) -> None:
        if impl.partition(":")[0] not in ("onnxruntime", "openvino"):
            raise InputError(
                f"an ONNX model runs on onnxruntime:PROVIDER or openvino:DEVICE, not on {impl}"
            )
        require_installed("onnxruntime")
        self.name, self._timeout = impl, timeout
        self._assistant: Assistant | None = None
        self._loaded: bytes | None = None
        try:
            self.version = self._ask("version")
        except BaseException:
            self.close()
            raise

    def compile(self, model: bytes, weights: Path | None = None) -> Compiled:
        def run(feeds: Mapping[str, Any]) -> list[Any]:
            if self._loaded is not model:
                self._loaded = None
                self._ask("compile", model, weights)
                self._loaded = model
            return self._ask("run", feeds)

        return run

    def close(self) -> None:
        if self._assistant:
            self._assistant.kill()
        self._assistant = self._loaded = None

    def _ask(self, *question: Any) -> Any:
        try:
            if not self._assistant:
                self._assistant = Assistant()
                self._assistant.ask(partial(_serving, self.name))
            return self._assistant.ask(question, self._timeout)
        except TimeoutError:
            self.close()
            raise Timeout(f"it did not return in {self._timeout:g} s") from None
        except (EOFError, ConnectionError):
            assert self._assistant
            ending = self._assistant.ending()
            self.close()
            raise Crash(ending) from None


@contextmanager
def _serving(impl: str) -> Iterator[Callable[[Any], Any]]:
    held: dict[str, Any] = {}

    def answer(question: tuple[Any, ...]) -> Any:
        # The back end opens here, so that its errors are answers.
        back_end = held["back_end"] = held.get("back_end") or BackEnd(impl)
        verb, *arguments = question
        if verb == "compile":
            held.pop("run", None)
            held["run"] = back_end.compile(*arguments)
            return None
        return held["run"](*arguments) if verb == "run" else back_end.version

    with kept_pages():
        yield answer
