"""Device selection, and process-wide settings for speed and reproducibility."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mmea.matching.matcher import validate_device_name
from mmea.support.errors import MMEAError
from mmea.support.memory import load_glibc, release_memory
from mmea.support.randomness import stream
from mmea.training.kernels import rounding, tiles

log = logging.getLogger("mmea")

CUDA_ARCHITECTURE_PATTERN = re.compile(r"(sm|compute)_(\d+)(\d)")


def choose_device(name: str | torch.device) -> torch.device:
    """Return the torch device for `name`: `auto`, `cpu`, `cuda` or `cuda:N`."""
    if (name := validate_device_name(str(name))) == "auto":
        usable = _list_usable_gpus()
        if torch.cuda.is_available() and not usable:
            log.warning("This build of torch has no code for the GPU. Using the CPU.")
        return torch.device(f"cuda:{usable[0]}" if usable else "cpu")
    kind, _, index = name.partition(":")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise MMEAError(f"--device: '{name}' is not present; torch sees {torch.cuda.device_count()} CUDA devices.")
    if kind == "cuda" and int(index or 0) not in _list_usable_gpus():
        raise MMEAError(f"--device: this build of torch has no code for '{name}'. Install another, or use the CPU.")
    return torch.device(name)


def _list_usable_gpus() -> list[int]:
    """Return the indices of the GPUs for which torch has native kernels or compatible PTX."""
    if not torch.cuda.is_available():
        return []
    architectures = [
        match.groups() for name in torch.cuda.get_arch_list() if (match := CUDA_ARCHITECTURE_PATTERN.match(name))
    ]

    def is_supported(capability: tuple[int, int]) -> bool:
        return any(
            (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
            for kind, major, minor in architectures
        )

    # AMD's GPUs have other architecture names, and are assumed to be supported.
    return [
        i
        for i in range(torch.cuda.device_count())
        if not architectures or is_supported(torch.cuda.get_device_capability(i))
    ]


def list_gpus(device_name: str) -> dict[str, str]:
    """Map the UUID of each GPU that `device_name` allows to its torch device name."""
    if device_name == "cpu" or not torch.cuda.is_available():
        return {}
    all_gpus = {str(torch.cuda.get_device_properties(i).uuid): f"cuda:{i}" for i in _list_usable_gpus()}
    allowed = {key: name for key, name in all_gpus.items() if device_name in ("auto", "cuda", name)}
    return allowed if allowed or device_name == "auto" else {device_name: device_name}


def get_thread_count() -> int:
    """Return the number of CPU threads that torch uses."""
    return torch.get_num_threads()


def resolve_precision(precision: str, device: torch.device | str) -> str:
    """Resolve `precision` on `device` to `float32`, `tf32` or `bfloat16`."""
    if precision != "auto":
        return precision
    if torch.device(device).type == "cuda":
        return "tf32" if torch.cuda.get_device_capability(device) >= (8, 0) else "float32"
    # Without these instructions bfloat16 is emulated, and slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return "bfloat16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "float32"


@contextmanager
def use_matmul_precision(precision: str) -> Iterator[None]:
    """Compute matrix products in `precision`. Results, sums, weights and updates stay in float32."""
    cpu, cuda = torch.backends.mkldnn.matmul, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    previous = cpu.fp32_precision, cuda.fp32_precision
    cpu.fp32_precision = "bf16" if precision == "bfloat16" else "ieee"
    cuda.fp32_precision = "ieee" if precision == "float32" else "tf32"
    try:
        with rounding.bfloat16_enabled.set(precision == "bfloat16"):
            yield
    finally:
        cpu.fp32_precision, cuda.fp32_precision = previous


@contextmanager
def use_deterministic_kernels() -> Iterator[None]:
    """Use deterministic kernels: without them, gradients of indexing add up in an order that varies."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    settings = torch.utils.deterministic
    previous = torch.get_deterministic_debug_mode(), settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode(max(previous[0], 1))
    settings.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(previous[0])
        settings.fill_uninitialized_memory = previous[1]  # type: ignore[attr-defined]


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed heap blocks for the next step, to avoid the page faults of allocating them again."""
    libc = load_glibc()
    trim_threshold = -1
    mmap_threshold = -3
    if libc:
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**27)
    try:
        yield
    finally:
        tiles.buffer_pool.clear()
        if libc:
            # The values that glibc's dynamic thresholds reach in a process that uses large blocks.
            libc.mallopt(trim_threshold, 2**26)
            libc.mallopt(mmap_threshold, 2**25)
        release_memory()


@contextmanager
def use_torch_stream(seed: int, *purpose: object) -> Iterator[None]:
    """Seed torch from `seed` and the labels in `purpose`, and restore its random state on exit."""
    with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        torch.manual_seed(int(stream(seed, *purpose).integers(2**63)))
        yield
