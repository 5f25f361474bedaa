"""Running the parallel work on a Dask cluster."""

import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from joblib import parallel_config

from bayeskern.cli.console import tell
from bayeskern.tables.errors import counted

PATIENCE_SECONDS = 10


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send folds, outputs and chains to the workers of a scheduler, if one is named."""
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: pip install 'bayeskern[dask]'.") from error
    if not address.strip():  # Dask would start a cluster of its own
        raise ValueError("--scheduler is empty. Give an address such as tcp://HOST:8786.")
    try:
        client = Client(address, timeout=PATIENCE_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (threads := sum(client.nthreads().values())) < 2:  # with one, joblib stays at home
            if time.monotonic() > deadline:
                raise ValueError(
                    f"The cluster at {address} has {counted(threads, 'worker thread')}, and needs "
                    "two or more. Start more workers."
                )
            time.sleep(0.1)
        try:
            client.run(__import__, "bayeskern")
        except Exception as error:
            raise ValueError(f"The workers need bayeskern installed ({error}).") from error
        tell(f"Running on {counted(len(client.nthreads()), 'Dask worker')} at {address}.")
        try:
            with parallel_config(backend="dask"):
                yield
        except (KilledWorker, CancelledError) as error:
            raise ValueError(f"The cluster at {address} lost the work: {error}") from error
