"""Execution of one job of a sweep, in this process or on a worker."""

from contextlib import chdir
from functools import partial
from pathlib import Path

from mmea.core.registry import Registry
from mmea.datasets.loader import Data
from mmea.experiment import run_experiment, run_trial
from mmea.graphs.model.graph import Dataset
from mmea.studies.sweeps.jobs import Job
from mmea.support.errors import MMEAError, convert_system_errors
from mmea.training.device import choose_device
from mmea.training.recipe import build_recipe

dataset_cache: dict[str, Dataset] = {}
"""The data set that this process read last, by `Job.data_key`."""


def run_job(job: Job, device: str, working_directory: Path) -> str | None:
    """Run or resume `job` on `device`, in `working_directory`. Return the error message if it fails."""
    sweep_directory = job.run_directory.parent.parent
    if not (sweep_directory / ".lock").exists():
        return f"this worker cannot access {sweep_directory}. Workers need it and the data at the caller's paths."
    stage_cache = sweep_directory / "stages"
    try:
        with chdir(working_directory if working_directory.is_dir() else sweep_directory), convert_system_errors():
            registry = Registry(trusting=True)
            method = build_recipe(job.point.settings, registry)
            read_dataset = partial(_read_cached_dataset, method.data, job.data_key, registry)
            if job.is_trial:
                run_trial(method, read_dataset(), choose_device(device), job.run_directory, stage_cache)
            else:
                run_experiment(method, read_dataset, registry, choose_device(device), job.run_directory, stage_cache)
    except Exception as error:  # A plugin's exception must not stop the other jobs.
        return str(error) if isinstance(error, MMEAError) else f"{type(error).__name__}: {error}"
    return None


def _read_cached_dataset(data: Data, data_key: str, registry: Registry) -> Dataset:
    if data_key not in dataset_cache:
        dataset_cache.clear()
        dataset_cache[data_key] = data.read(registry)
    return dataset_cache[data_key]
