"""Test the disk cache of compiled kernels, with a new process for each run."""

import subprocess
import sys

CALLER_SOURCE = """
import callee
from constants import OFFSET
from mmea_evidence.sparse_ops.compilation import kernel

@kernel
def compute(x):
    return callee.scale(x) + OFFSET
"""
CALLEE_SOURCE = """
from mmea_evidence.sparse_ops.compilation import kernel

@kernel
def scale(x):
    return {factor} * x
"""
MAIN_SOURCE = "import logging, caller; logging.basicConfig(level='INFO'); print(caller.compute(1))"


def run_caller(directory):
    """Return the kernel's result and the number of log lines that announce compilation."""
    command = [sys.executable, "-B", "-c", MAIN_SOURCE]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    return int(process.stdout), process.stderr.count("Compiling")


def test_kernel_is_recompiled_and_logged_only_when_a_dependency_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER_SOURCE)
    (tmp_path / "callee.py").write_text(CALLEE_SOURCE.format(factor=2))
    (tmp_path / "constants.py").write_text("OFFSET = 10")
    assert run_caller(tmp_path) == (12, 1)
    assert run_caller(tmp_path) == (12, 0)

    (tmp_path / "callee.py").write_text(CALLEE_SOURCE.format(factor=3))
    assert run_caller(tmp_path) == (13, 1)

    (tmp_path / "constants.py").write_text("OFFSET = 20")
    assert run_caller(tmp_path) == (23, 1)
