"""Spread work over a Dask cluster, as parallel.py spreads it over the cores."""

import functools
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TypeVar

from napari_saltation.core.errors import InputError
from napari_saltation.core.extras import from_extra

Job = TypeVar("Job")
Result = TypeVar("Result")


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at this address, or None if there is no address."""
    if not address:
        yield None
        return
    distributed = from_extra("distributed", "cluster", "A cluster")
    try:
        client = distributed.Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
    with client:
        yield client


def on_cluster(work: Callable[[Job], Result], jobs: Iterable[Job], client: Any) -> Iterator[Result]:
    """Yield `work(job)` for each job in order, running only a few jobs ahead of the reader."""
    from distributed import KilledWorker

    # Sent as a task, since Dask runs a task again if its worker dies, and scattered data would be lost.
    run = uuid.uuid4().hex
    parcel = client.submit(bytes, pickle.dumps(work), key=f"saltation-{run}")
    ours = version("napari-saltation")
    started: deque[Any] = deque()
    try:
        for number, job in enumerate(jobs):
            started.append(client.submit(_work, ours, run, parcel, job, key=(f"block-{run}", number)))
            if len(started) > 2 * sum(client.nthreads().values()) + 2:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    except (KilledWorker, CancelledError, OSError) as error:
        raise InputError(
            f"The cluster failed: {error} Check the workers' memory and logs, then run this again to go on."
        ) from None
    finally:
        for future in [*started, parcel]:
            future.release()


def _work(sender: str, run: str, parcel: bytes, job: Any) -> Any:
    if (ours := version("napari-saltation")) != sender:
        raise InputError(f"A worker has napari-saltation {ours}, not {sender}. Install the same everywhere.")
    return _unpacked(run, parcel)(job)


@functools.lru_cache(maxsize=1)
def _unpacked(run: str, parcel: bytes) -> Callable[[Any], Any]:
    """Once for each worker and run, since unpacking opens the movie."""
    try:
        return pickle.loads(parcel)
    except InputError as error:
        raise InputError(f"On a worker: {error} Every worker must see the movie at the same path.") from None
