import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

import mmea
from mmea import MMEAError
from mmea.testing import SMALL_OVERRIDES

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")
from mmea.studies.sweeps import cluster  # noqa: E402

# The first process to pass epoch 3 saves its checkpoint at once, publishes its process ID, and waits to be killed.
BLOCKING_PLUGIN_SOURCE = """
import os, time
from pathlib import Path
import mmea, mmea.training.trainer
mmea.training.trainer.MIN_SAVE_INTERVAL_SECONDS, mmea.training.trainer.MAX_SAVE_TIME_FRACTION = 0, 1e9

@mmea.hookimpl
def mmea_epoch_ended(record):
    if record["epoch"] == 3 and not Path("stalled").is_symlink():
        Path("stalled").symlink_to(str(os.getpid()))
        time.sleep(600)
"""
INSPECTION_SCRIPT = """
import json, os, psutil
import mmea
from mmea.studies.sweeps import cluster, worker_pool

def inspect_and_distribute(client, *arguments):
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    sockets = [c for process in (psutil.Process(), *workers) for c in process.net_connections()]
    observed["hosts"] = [host for host, _ in {c.laddr for c in sockets if c.status == psutil.CONN_LISTEN}]
    observed["environments"] = [process.environ() for process in workers]
    return cluster.distribute_jobs(client, *arguments)

observed, environment = {}, dict(os.environ)
worker_pool.distribute_jobs, cluster.get_thread_count = inspect_and_distribute, lambda: 4
runs = mmea.sweep("study.yaml", out="out", workers=2, device="cpu").runs
print(json.dumps(observed | {"runs": len(runs), "changed": sorted(environment.items() ^ os.environ.items())}))
"""


@pytest.fixture
def sweep_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.yaml").write_text(
        yaml.safe_dump({"settings": SMALL_OVERRIDES | {"recipe": "msnea"}, "grid": {"seed": [0, 1, 2]}})
    )
    return "study.yaml"


def read_test_metrics(result):
    return [mmea.Run.open(run).metrics["test"] for run in result.runs]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_another_worker_resumes_run_of_killed_worker(sweep_file, tmp_path, caplog):
    Path("stall.py").write_text(BLOCKING_PLUGIN_SOURCE)
    (worker_directory := tmp_path / "elsewhere").mkdir()
    port = str(find_free_port())
    address, loopback_options = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    loopback_options += ["--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", port], *[["worker", address, "--no-nanny", "--nthreads", "4"]] * 2]
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        for command in commands:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *command, *loopback_options], cwd=worker_directory
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        with distributed.Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        sweep_future = pool.submit(
            mmea.sweep, sweep_file, out="out", scheduler=address, device="cpu", plugins="stall.py"
        )
        wait_until(lambda: Path("stalled").is_symlink() or sweep_future.done())
        psutil.Process(int(str(Path("stalled").readlink()))).kill()
        result = sweep_future.result(180)
    assert not result.failed
    assert "its worker exited" in caplog.text
    assert read_test_metrics(result) == read_test_metrics(mmea.sweep(sweep_file, out="alone", device="cpu", workers=1))


def test_local_cluster_listens_only_on_loopback_without_http_ports(sweep_file):
    # Use a subprocess, as other tests leave sockets and threads in this one.
    stdout = subprocess.run(
        [sys.executable, "-c", INSPECTION_SCRIPT], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    observed = json.loads(stdout.splitlines()[-1])
    assert observed["runs"] == 3
    assert observed["changed"] == []
    assert observed["hosts"] == ["127.0.0.1"] * 5  # the scheduler, two nannies and two workers
    settings = [(env["OMP_NUM_THREADS"], env.get("MALLOC_TRIM_THRESHOLD_")) for env in observed["environments"]]
    assert settings == [("2", None)] * 2


def test_cluster_with_missing_worker_is_restarted(monkeypatch):
    start_cluster, reduced_worker_counts = cluster._start_cluster, [1]
    monkeypatch.setattr(
        cluster,
        "_start_cluster",
        lambda workers: start_cluster(reduced_worker_counts.pop() if reduced_worker_counts else workers),
    )
    with cluster.connect_client(None, 2) as client:
        assert len(client.nthreads()) == 2
        assert not reduced_worker_counts


def test_workers_sharing_gpus_use_one_gpu_each(sweep_file, monkeypatch):
    busy_devices, concurrent_devices = [], set()

    def simulate_job(job, device, working_directory):
        busy_devices.append(device)
        time.sleep(0.5)
        concurrent_devices.add(tuple(sorted(busy_devices)))
        busy_devices.remove(device)

    monkeypatch.setattr(cluster, "query_worker_devices", lambda *_: {"first": "cuda:0", "second": "cuda:1"})
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "processes": False,
        "n_workers": 3,
    }
    with distributed.Client(worker_dashboard_address="127.0.0.1:0", **options) as client, ThreadPoolExecutor() as pool:
        submit = client.submit

        def submit_simulated_job(_, *arguments, **options):
            pool.submit(simulate_job, *arguments)
            return submit(time.sleep, 0.7, **options)

        monkeypatch.setattr(client, "submit", submit_simulated_job)
        points = mmea.sweep(sweep_file, dry_run=True).points
        jobs = [cluster.Job(point, Path(str(index)), "") for index, point in enumerate(points)]
        assert len(list(cluster.distribute_jobs(client, jobs, "auto"))) == 3
    assert max(concurrent_devices, key=len) == ("cuda:0", "cuda:1")


def test_unreachable_scheduler_raises_error_with_address(sweep_file, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as bound_socket:  # Reserves the port without listening.
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(MMEAError, match=r"--scheduler: 127\.0\.0\.1:\d+ cannot be reached"):
            mmea.sweep(sweep_file, out="out", scheduler=f"127.0.0.1:{bound_socket.getsockname()[1]}")
