"""Timing helpers, and a reference workload that makes times comparable between machines."""

import resource
import statistics
import time

import torch


def time_call(function):
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_reference_product(repeat_count=7):
    """Return the median seconds of one float32 product of 3500 x 300 by 300 x 7000 into a reused buffer."""
    a, b, out = torch.randn(3500, 300), torch.randn(300, 7000), torch.zeros(3500, 7000)
    return statistics.median(time_call(lambda: torch.mm(a, b, out=out))[0] for _ in range(repeat_count))


def get_peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
