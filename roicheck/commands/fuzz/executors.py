"""Where a campaign's tasks run: local processes or a Dask cluster, both as an Executor."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress

from roicheck.errors import InputError, Unavailable, missing_extra
from roicheck.impls.worker import shared

_CONNECTING_SECONDS = 15


def _follow_parent() -> None:
    def leave_with_it() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_it, daemon=True).start()


@contextmanager
def local(jobs: int) -> Iterator[tuple[Executor, int]]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_parent)
    others = set(multiprocessing.active_children())
    try:
        yield pool, jobs
    except BaseException:
        # Waiting for a task could take as long as a hung kernel.
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """Dask runs a task again if its worker dies, and tasks depend only on their seeds."""
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("distributed", "dask") from None
    try:
        client = Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"--scheduler {address}: {error}") from None
    except OSError as error:
        raise Unavailable(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECTING_SECONDS)
        except TimeoutError:
            raise Unavailable(f"the Dask scheduler at {address} has no workers") from None
        try:
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        finally:
            with suppress(OSError):
                client.run(shared.close_all, on_error="ignore")
