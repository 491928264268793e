"""A pool on a Dask cluster, which others may be using too."""

import logging
import os
import secrets
import time
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from roicheck.commands.fuzz.copies import Copy, unchecked
from roicheck.commands.fuzz.pools import Pool, Task
from roicheck.core.request import Request
from roicheck.errors import InputError, RoicheckError, Unavailable, missing_extra
from roicheck.ops import declared
from roicheck.runtime.compiling import COMPILERS
from roicheck.runtime.worker import shared

try:
    from distributed import Client
except ImportError:
    raise missing_extra("distributed", "dask") from None

PATIENCE_SECONDS = 15  # for the scheduler to answer, and for it to have a worker


class _Cluster:
    """A pool on Dask. Dask may rerun a task, which is safe: a task depends only on its seed."""

    def __init__(self, request: Request, client: Client, address: str) -> None:
        self._request, self._client, self._address = _with_flags(request), client, address
        self._executor = client.get_executor(pure=False)
        self._campaign = secrets.token_hex()
        self.warnings = unchecked(str(request.impl))
        with self._as_unavailable():
            self.slots = self._threads()

    def submit(self, task: Task, *arguments: object) -> Future[Any]:
        with self._as_unavailable():
            return self._executor.submit(
                _run, task, self._request, self._campaign, Path.cwd(), *arguments
            )

    def next_done(self, futures: Collection[Future[Any]]) -> tuple[Future[Any], Any]:
        with self._as_unavailable():
            while not (done := wait(futures, 1, FIRST_COMPLETED).done):
                self.slots = self._threads()
            answer, copy = (future := done.pop()).result()
        copy.require_same(str(self._request.impl))
        return future, answer

    def close(self) -> None:
        """End this campaign's kernels, and no other's."""
        if self._client.status == "running":
            with suppress(OSError, CancelledError):
                self._client.run(shared.close_campaign, self._campaign, on_error="ignore")

    def _threads(self) -> int:
        """Count the cluster's threads. Raises Unavailable if no worker appears in time."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (count := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                raise Unavailable(f"the Dask scheduler at {self._address} has no workers")
            time.sleep(0.2)
        return count

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except RoicheckError:
            raise
        except Exception as error:  # Dask has a dozen types for this, and no base class
            lost = self._client.status != "running" or isinstance(error, CancelledError)
            why = "its scheduler has closed" if lost else repr(error)
            raise Unavailable(f"the Dask cluster at {self._address} failed: {why}") from None


def _with_flags(request: Request) -> Request:
    """Add the compiler flags of this environment, which the cluster does not share."""
    compiler = COMPILERS.get(Path(str(request.impl)).suffix)
    if compiler is None or request.cflags is not None:
        return request
    return replace(request, cflags=os.environ.get(compiler[1]))


def _run(
    task: Task, request: Request, campaign: str, folder: Path, *arguments: object
) -> tuple[Any, Copy]:
    """Run a task. Return its answer, and the cluster's copy of the code that gave it.

    `folder` is where the command was typed.
    """
    impl = str(request.impl)
    if folder != Path.cwd() and Path(impl).suffix and (folder / impl).is_file():
        impl = str(folder / impl)
    files = tuple(folder / f if (folder / f).is_file() else f for f in request.operators)
    declared.use(files)
    watched = shared.watched_worker_for(replace(request, impl=impl, operators=files), campaign)
    return task(request, watched.worker, *arguments), Copy.of(impl, watched.files())


@contextmanager
def cluster(request: Request, address: str) -> Iterator[Pool]:
    """A pool on the cluster whose scheduler is at this address."""
    # Dask logs a traceback for each connection that it loses, even after its client has closed.
    logging.disable(logging.ERROR)
    with ExitStack() as resources:
        try:
            client = Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
        except ValueError as error:
            raise InputError(f"--scheduler {address}: {error}") from None
        except OSError as error:
            raise Unavailable(f"no Dask scheduler answers at {address}: {error}") from None
        resources.callback(_disconnect, client)
        pool = _Cluster(request, client, address)
        resources.callback(pool.close)
        yield pool


def _disconnect(client: Client) -> None:
    with suppress(OSError, CancelledError):
        client.close()
