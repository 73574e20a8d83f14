"""Finds out whether a dataset keeps the samples that it has read, which workers lose after each epoch."""

import random
import statistics
import time
from importlib import import_module
from typing import Any, List

torch: Any = import_module("torch")
_FEW_SAMPLES = 5
_MANY_SAMPLES = 64  # more than a cache of some open files holds
_SECONDS_FOR_MANY = 2.0
_LEAST_SECONDS = 0.0002  # a quicker sample is sped up by the processor's caches alone
_LEAST_RATIO = 4.0  # of the time of a sample's first reading to that of its second


def keeps_samples(dataset: Any) -> bool:
    """Tell whether a sample is much faster to read again, but only in the process that has read it."""
    if isinstance(dataset, torch.utils.data.IterableDataset):
        return False
    try:
        few = _choose_indexes(dataset, _FEW_SAMPLES)
        seconds = _time_reading(dataset, few)
        if not _are_faster_again(dataset, few, seconds):
            return False
        count = max(int(_SECONDS_FOR_MANY / seconds), _FEW_SAMPLES)
        many = _choose_indexes(dataset, min(count, _MANY_SAMPLES))
        # What a worker's reading leaves behind, such as files in the system's cache, serves every process.
        list(torch.utils.data.DataLoader(dataset, batch_sampler=[many], num_workers=1, collate_fn=len))
        return _are_faster_again(dataset, many, _time_reading(dataset, many))
    except Exception:  # It has no length, has other keys than numbers, or cannot be read in a worker.
        return False


def _choose_indexes(dataset: Any, count: int) -> List[int]:
    """Return some indexes at random, without drawing from the program's own generator."""
    return random.Random().sample(range(len(dataset)), min(count, len(dataset)))


def _are_faster_again(dataset: Any, indexes: List[int], first_seconds: float) -> bool:
    return first_seconds > max(_LEAST_RATIO * _time_reading(dataset, indexes), _LEAST_SECONDS)


def _time_reading(dataset: Any, indexes: List[int]) -> float:
    """Read these samples, and return the median of their seconds."""
    seconds = []
    for index in indexes:
        started = time.perf_counter()
        dataset[index]
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)
