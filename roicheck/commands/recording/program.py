"""Running a torch program so that its calls reach us."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from roicheck.commands.recording import hook
from roicheck.errors import InputError


def command_for(words: Sequence[str]) -> list[str]:
    """The command to run: this Python for a script, `-m` or `-c`, or else the words as given."""
    first = words[0]
    if not first.endswith(".py") and shutil.which(first):
        return list(words)
    if not (first.startswith("-") or Path(first).exists()):
        raise InputError(f"{first}: no such script or command")
    if Path(first).suffix in (".pt", ".pth", ".pt2", ".safetensors"):
        raise InputError(f"{first} is a saved model; give a script that loads it and calls it")
    if Path(first).suffix in (".npy", ".npz"):
        raise InputError(f"{first} holds arrays; give the ONNX model first, and then its inputs")
    return [sys.executable, *words]


@contextmanager
def running(
    command: Sequence[str], variables: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program with the hook, our standard streams and our signals, and wait for its end."""
    search = os.pathsep.join(filter(None, [*hook.__path__, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {**variables, "PYTHONPATH": search}
    with subprocess.Popen(command, env=environment, close_fds=False) as program:

        def pass_on(number: int, frame: object) -> None:
            # A terminal sends Ctrl-C to the program itself.
            if number != signal.SIGINT or not any(map(os.isatty, (0, 1, 2))):
                program.send_signal(number)

        ours = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        handlers = {number: signal.signal(number, pass_on) for number in ours}
        try:
            yield program
            program.wait()
        except BaseException:
            program.terminate()
            raise
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def shell_status(program: subprocess.Popen[bytes]) -> int:
    return program.returncode if program.returncode >= 0 else 128 - program.returncode
