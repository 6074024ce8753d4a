"""The executor of jobs: this process, local worker processes, or the workers of a dask scheduler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import attrs

from mmea.studies.sweeps.jobs import Job, JobOutcome
from mmea.support.errors import MMEAError
lazy from mmea.studies.sweeps.cluster import connect_client, distribute_jobs
lazy from mmea.studies.sweeps.worker import dataset_cache, run_job
lazy from mmea.training.device import choose_device, list_gpus


@attrs.frozen
class WorkerPool:
    """A set of workers that each run one job at a time."""

    count_workers: Callable[[], int]
    """Return the current number of workers, at least 1."""
    run_jobs: Callable[[list[Job]], Iterator[JobOutcome]]
    """Run the jobs, and yield their outcomes in order of completion."""


def validate_worker_options(workers: int | None, scheduler: str | None) -> None:
    """Raise `MMEAError` if `workers` is below 1, or is given together with `scheduler`."""
    if workers is not None and (workers < 1 or scheduler):
        raise MMEAError(f"--workers {workers}: must be at least 1, and cannot be given with --scheduler")


@contextmanager
def open_worker_pool(workers: int | None, scheduler: str | None, device: str, job_count: int) -> Iterator[WorkerPool]:
    """Yield the workers of `scheduler`, or else at most `job_count` local workers, by default one for each GPU."""
    if not scheduler:
        choose_device(device)  # Raises if the device is absent.
        workers = workers or len(list_gpus(device))
    worker_count = min(workers or 1, job_count)
    if worker_count == 1 and not scheduler:
        try:
            yield WorkerPool(lambda: 1, lambda jobs: ((job, run_job(job, device, Path.cwd())) for job in jobs))
        finally:
            dataset_cache.clear()
        return
    if not find_spec("distributed"):
        raise MMEAError('multiple workers require dask: pip install ".[cluster]" in the checkout, or pass --workers 1')
    with connect_client(scheduler, worker_count) as client:
        yield WorkerPool(lambda: max(1, len(client.nthreads())), lambda jobs: distribute_jobs(client, jobs, device))
