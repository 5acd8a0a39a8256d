import time

import torch


def seconds(work, repeats=3, warm_up=1):
    """The best of `repeats` calls."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[warm_up:])
