"""An implementation in a process of its own, so that nothing it does can end the run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from roicheck.core.devices import DEVICES, EMULATOR
from roicheck.core.dtypes import Array
from roicheck.core.implementation import Call, Crash, Implementation, Outcome, Timeout
from roicheck.errors import Message, RoicheckError, Unavailable
from roicheck.runtime.harness import Harness
from roicheck.runtime.loading import Source, load
from roicheck.runtime.timing.clocks import Timing
from roicheck.runtime.timing.staging import TimedCall
from roicheck.runtime.worker import channel, process

_LOADING_SECONDS = 120  # the least timeout for loading, since importing a framework is slow
_AUDIT_CALLS = 6

Method = Callable[..., Any]  # `load`, or a method of Harness


class LoadCrash(RoicheckError):
    exit_status = 1


class Worker(Implementation):
    """An implementation in a worker process, which is reused, and restarted after it dies."""

    def __init__(
        self, source: Source, timeout: float, environment: Mapping[str, str], resources: ExitStack
    ) -> None:
        self.source, self.timeout, self.environment = source, timeout, environment
        self._resources = resources
        self._process: process.Process | None = None
        self._owed = 0  # replies that were asked for and not read
        self._last_words, self._closed = "", False
        try:
            self._running()
        except BaseException as error:
            self.close()
            if isinstance(error, Crash):
                raise LoadCrash(f"{source.name} failed to load: {error}", self.printed()) from None
            raise

    def call(self, call: Call) -> Outcome:
        (outcome,) = self._answers(Harness.call, [(_lean(call),)], min(self.timeout, call.timeout))
        return outcome

    def probes(self, call: Call, name: str, values: Sequence[Array]) -> Iterator[dict[str, Array]]:
        # Each request holds the same objects, so that they are pickled once.
        shared = _lean(call.with_inputs({name: values[0]})), name, values
        batch = [(*shared, index) for index in range(len(values))]
        return self._answers(Harness.probe, batch, self.timeout)

    def stage(self, call: Call, kept: int) -> None:
        self._ask(Harness.stage, _lean(call), kept)

    def time(self, count: int) -> list[Timing]:
        return self._ask(Harness.time, count)

    def audit(self) -> list[TimedCall]:
        # An audit makes a few more calls, and each gets the whole timeout.
        (kept,) = self._answers(Harness.audit, [()], _AUDIT_CALLS * self.timeout)
        return kept

    def time_floor(self, size: int, threads: int, count: int) -> list[Timing]:
        return self._ask(Harness.time_floor, size, threads, count)

    def printed(self) -> str:
        text, self._last_words = self._last_words, ""
        return text or (self._process.printed() if self._process else "")

    def stop(self) -> None:
        """End the process. The next call starts another."""
        if self._process:
            self._last_words = self._process.printed()
            self._process.kill()
        self._process, self._owed = None, 0

    def close(self) -> None:
        self._closed = True
        self.stop()
        self._resources.close()

    def _running(self) -> process.Process:
        if self._closed:
            raise Unavailable(f"the worker for {self.source.name} has been closed")
        if self._owed:
            self.stop()
        if self._process is None:
            self._process = process.start(
                self.source.device, self.source.location, self.environment
            )
            patience = max(self.timeout, _LOADING_SECONDS)
            (self.capabilities,) = self._answers(load, [(self.source,)], patience)
        return self._process

    def _ask(self, method: Method, *arguments: object) -> Any:
        (reply,) = self._answers(method, [arguments], self.timeout)
        return reply

    def _answers(
        self, method: Method, batch: list[tuple[Any, ...]], timeout: float
    ) -> Iterator[Any]:
        """Yield the reply to each set of arguments, up to the first that raises."""
        running = self._running()
        running.socket.settimeout(timeout)
        self._owed = len(batch)
        with self._watching(running):
            channel.send(running.socket, (method, batch))
        while self._owed:
            *replies, last = self._receive(running)
            self._owed = 0 if isinstance(last, Exception) else self._owed - len(replies) - 1
            # After an error, a CUDA context fails every later call too.
            if isinstance(last, Crash) and DEVICES[self.source.device].is_gpu:
                self.stop()
            yield from replies
            if isinstance(last, Exception):
                raise last
            yield last

    def _receive(self, running: process.Process) -> list[Any]:
        """Receive the next replies. If the process warns of an error and dies, raise that error."""
        with self._watching(running):
            message = channel.receive(running.socket)
        if not isinstance(message, Exception):
            return message
        try:
            return self._receive(running)
        except Crash:
            raise message from None

    @contextmanager
    def _watching(self, running: process.Process) -> Iterator[None]:
        try:
            yield
            return
        except TimeoutError:
            waited = running.socket.gettimeout() or 0
            option = " (--timeout)" * (waited >= self.timeout)
            if option and self.source.device == EMULATOR.name:
                option = "; the emulator is slow, so a right kernel may need a longer --timeout"
            crash: Crash = Timeout(f"no answer within {waited:.4g} s{option}")
        except (EOFError, ConnectionError):
            ending = running.ending()
            crash = Crash(Message(ending, f"crashes: {ending}"))
        self.stop()
        raise crash


def _lean(call: Call) -> Call:
    inputs = {name: call.case.inputs[name] for name in call.target.inputs}
    return replace(call, case=replace(call.case, inputs=inputs, expected={}))
