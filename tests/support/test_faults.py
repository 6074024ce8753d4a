import signal
import sys
from pathlib import Path

import pytest

import mmea
from mmea import MMEAError
from mmea.support import memory

if sys.platform != "linux":
    pytest.skip("these tests use Linux's signals and limits", allow_module_level=True)
from benchmarks import faults


@pytest.mark.parametrize("name", faults.COMMAND_LINES)
def test_killed_command_loses_no_data(name, tmp_path):
    faults.check_kill_recovery(name, 3, tmp_path)


@pytest.mark.parametrize(
    ("name", "max_file_bytes"),
    [("fit", 500), ("fit", 20_000), ("align", 500), ("cluster", 20_000), ("update", 20_000), ("sweep", 20_000)],
)
def test_full_disk_is_reported_and_command_resumes(name, max_file_bytes, tmp_path):
    assert faults.check_full_disk_recovery(name, max_file_bytes, tmp_path)


def test_interrupt_prints_resume_hint(run_cli, request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    Path("stop.py").write_text(
        "import signal, mmea\n@mmea.hookimpl\ndef mmea_epoch_ended(record):\n    signal.raise_signal(signal.SIGINT)"
    )
    for name in ("fit", "sweep"):
        status, _, error = run_cli(f"{faults.COMMAND_LINES[name]} --plugins stop.py")
        assert status == 130 and "The same command resumes" in error
        assert run_cli(faults.COMMAND_LINES[name])[0] == 0


def test_insufficient_memory_is_reported_early(fit_small_recipe, tmp_path, monkeypatch):
    with pytest.raises(MMEAError, match=r"embedding 300 entities would take over .* Lower --width"):
        fit_small_recipe(width=10**12)
    monkeypatch.setattr(memory, "CGROUP_LIMIT_PATH", tmp_path / "limit")
    (tmp_path / "limit").write_text("5000000\n")
    with pytest.raises(MMEAError, match="training would take over"):
        fit_small_recipe(width=200)
    (tmp_path / "limit").write_text("max\n")
    assert fit_small_recipe(width=200).finished


def test_failed_allocation_raises_mmea_error(fit_small_recipe):
    with pytest.raises(MMEAError, match=r"^out of memory"):
        fit_small_recipe(**{"fusions.entity.inner": 10**13})


def test_os_error_is_converted_to_mmea_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MMEAError, match="file"):
        mmea.recipes("copy", "umaea", tmp_path / "file" / "below.yaml")
