"""Distribution of a sweep's jobs over dask workers.

Jobs are assigned here, not by the scheduler. torch's random state and settings are per process, so a worker runs one
job at a time regardless of its thread count, and workers that share a GPU must not use it concurrently.
"""

import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import attrs
import dask
import distributed

from mmea.studies.sweeps.jobs import Job, JobOutcome
from mmea.studies.sweeps.worker import run_job
from mmea.support.errors import MMEAError
from mmea.training.device import get_thread_count, list_gpus

log = logging.getLogger("mmea")

CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.05
MAX_JOB_ATTEMPTS = 3
MAX_CLUSTER_START_ATTEMPTS = 8

DeviceMap = dict[str, str]
"""torch device names, by a device identifier that is the same in every process."""


@contextmanager
def connect_client(scheduler: str | None, worker_count: int) -> Iterator[distributed.Client]:
    """Yield a client of `scheduler` or, if that is None, of a private local cluster of `worker_count` workers."""
    with ExitStack() as stack:
        cluster: Any = scheduler or stack.enter_context(_open_local_cluster(worker_count))
        try:
            client = distributed.Client(cluster, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MMEAError(f"--scheduler: {scheduler} cannot be reached ({error})") from error
        with client:
            yield client


@contextmanager
def _open_local_cluster(worker_count: int) -> Iterator[distributed.LocalCluster]:
    thread_count = max(1, get_thread_count() // worker_count)
    environment = {f"{library}_NUM_THREADS": str(thread_count) for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
    dask_config = {
        # Thread counts are read at process start, so `env=` is too late. This also replaces dask's default, which
        # makes the allocator release memory that the next training step needs.
        "distributed.nanny.pre-spawn-environ": environment,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    # dask passes the variables through this process's environment, where existing values take precedence.
    with patch.dict(os.environ, environment), dask.config.set(dask_config):
        # dask occasionally drops a worker's TLS connection during registration, and that worker never reconnects.
        for remaining_attempts in reversed(range(MAX_CLUSTER_START_ATTEMPTS)):
            with _start_cluster(worker_count) as cluster:
                # Every node opens an HTTP port, even with no dashboard and no routes.
                cluster.loop.add_callback(cluster.scheduler.http_server.stop)
                with distributed.Client(cluster, set_as_default=False) as client:
                    client.register_plugin(StopHttpServerPlugin())
                    has_all_workers = len(client.nthreads()) == worker_count
                if has_all_workers or not remaining_attempts:
                    yield cluster
                    return


def _start_cluster(worker_count: int) -> distributed.LocalCluster:
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        security=True,
        dashboard_address="127.0.0.1:0",  # With None, dask still opens port 8787.
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


class StopHttpServerPlugin(distributed.WorkerPlugin):
    """A dask plugin that closes each worker's HTTP port."""

    def setup(self, worker: distributed.Worker) -> None:
        """Stop the HTTP server of `worker`."""
        worker.http_server.stop()


def list_local_devices(device: str) -> DeviceMap:
    """Return the devices of this process that match the `device` option."""
    return list_gpus(device) or {f"{socket.gethostname()} {os.getpid()}": device}


def query_worker_devices(client: distributed.Client, worker: str, device: str) -> DeviceMap:
    """Return the devices that match `device` on the worker at the address `worker`, or none if it has exited."""
    try:
        return client.run(list_local_devices, device, workers=[worker]).get(worker, {})
    except OSError:
        return {}
    except Exception as error:
        raise MMEAError(f"the worker {worker} cannot run mmea: {type(error).__name__}: {error}") from error


@attrs.frozen
class _Assignment:
    future: distributed.Future
    job: Job
    device_id: str


@attrs.define
class _Dispatcher:
    client: distributed.Client
    device: str
    queue: list[Job]
    attempt_counts: Counter[Path] = attrs.field(factory=Counter)
    devices_by_worker: dict[str, DeviceMap] = attrs.field(factory=dict)
    assignments: dict[str, _Assignment] = attrs.field(factory=dict)
    """The running jobs, by worker address."""

    def collect_outcomes(self, workers: set[str]) -> Iterator[JobOutcome]:
        """Yield the outcome of each ended job, and requeue the jobs whose worker is no longer in `workers`."""
        for worker, assignment in list(self.assignments.items()):
            future, job = assignment.future, assignment.job
            if not future.done() and worker in workers:
                continue
            del self.assignments[worker]
            if future.status == "finished":
                with suppress(TimeoutError):
                    yield job, future.result(CONNECT_TIMEOUT_SECONDS)
                    continue
            future.cancel()
            if self.attempt_counts[job.run_directory] < MAX_JOB_ATTEMPTS:
                log.warning("%s: its worker exited. Resuming the run.", job.point)
                self.queue.insert(0, job)
            else:
                yield job, f"its worker exited {MAX_JOB_ATTEMPTS} times, possibly out of memory"

    def submit_jobs(self, idle_workers: Iterable[str]) -> None:
        """Submit a queued job to each of `idle_workers` that has an unused device."""
        for worker in idle_workers:
            devices = self.devices_by_worker.get(worker) or query_worker_devices(self.client, worker, self.device)
            self.devices_by_worker[worker] = devices
            free_ids = devices.keys() - {assignment.device_id for assignment in self.assignments.values()}
            if self.queue and free_ids:
                job = self._pop_next_job()
                device_id = min(free_ids)
                future = self.client.submit(run_job, job, devices[device_id], Path.cwd(), workers=[worker], pure=False)
                self.assignments[worker] = _Assignment(future, job, device_id)
                self.attempt_counts[job.run_directory] += 1

    def _pop_next_job(self) -> Job:
        # A job on the same split as a running job may block on that job's first stage.
        running_splits = {assignment.job.split_key for assignment in self.assignments.values()}
        index = next((index for index, job in enumerate(self.queue) if job.split_key not in running_splits), 0)
        return self.queue.pop(index)


def distribute_jobs(client: distributed.Client, jobs: list[Job], device: str) -> Iterator[JobOutcome]:
    """Run `jobs` on the workers of `client`, and yield each outcome. Another worker resumes an exited worker's job."""
    dispatcher = _Dispatcher(client, device, list(jobs))
    had_workers = True
    while dispatcher.queue or dispatcher.assignments:
        thread_counts = client.nthreads() if client.status == "running" else None
        if thread_counts is None:
            raise MMEAError("--scheduler: the connection was lost. Repeat the command to resume.")
        workers = set(thread_counts)
        if had_workers and not workers:
            log.warning("The scheduler has no workers. Waiting for one to connect.")
        had_workers = bool(workers)
        yield from dispatcher.collect_outcomes(workers)
        dispatcher.submit_jobs(workers - dispatcher.assignments.keys())
        time.sleep(POLL_INTERVAL_SECONDS)
