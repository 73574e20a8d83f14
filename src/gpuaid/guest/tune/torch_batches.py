"""Checks what other workers would do to a loader's batches."""

import itertools
import linecache
import multiprocessing
import os
import pickle
import reprlib
import sys
from importlib import import_module
from typing import Any, Dict, List

from .program import Changes
from .torch_workers import copy_with, settings_for, start_epoch, would_be_duplicated

torch: Any = import_module("torch")
VERDICTS = ("duplicated", "stale", "other", "repeated", "reordered", "random", "same")  # the gravest first
_SAMPLES_COMPARED = 8
_WANTS_GUARD = 'Workers here run your script anew. Put its work under `if __name__ == "__main__":` first.'


def check_batches(loader: Any, changes: Changes, earlier_sketch: List[str]) -> str:
    """Return one of the VERDICTS. `earlier_sketch` is of the dataset, as it was some steps ago."""
    dataset = loader.dataset
    settings = settings_for(loader, changes)
    if "persistent_workers" in settings and _changes_between_epochs(dataset, earlier_sketch):
        return "stale"
    if "num_workers" not in settings:
        return "same"
    if not loader.num_workers and _workers_would_run_the_script():
        raise RuntimeError(_WANTS_GUARD)
    if isinstance(dataset, torch.utils.data.IterableDataset):
        is_duplicated = would_be_duplicated(dataset) or _starts_alike_in_each_worker(loader)
        return "duplicated" if is_duplicated else "reordered"
    index = next(iter(loader._index_sampler))
    first, second = _load_twice(loader, index, min(loader.num_workers, 1))
    of_one_worker, of_another = _load_twice(loader, index, 2)
    if first == second:
        return "same" if first == of_one_worker == of_another else "other"
    is_repeated = of_one_worker == of_another and loader.num_workers < 2
    return "repeated" if is_repeated else "random"


def sketch(dataset: Any) -> List[str]:
    """Return a short text for each attribute of a dataset, and of those that it wraps."""
    texts = []
    for value in getattr(dataset, "__dict__", {}).values():
        if isinstance(value, torch.utils.data.Dataset):
            texts += sketch(value)
        else:
            texts.append(reprlib.repr(value))
    return texts


def _changes_between_epochs(dataset: Any, earlier_sketch: List[str]) -> bool:
    return bool({"epoch", "set_epoch"} & set(dir(dataset))) or sketch(dataset) != earlier_sketch


def _workers_would_run_the_script() -> bool:
    """Tell whether workers import the script, as on macOS, Windows and Python 3.14, and find no guard."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    script = getattr(sys.modules["__main__"], "__file__", "")
    if method == "fork" or not script or os.path.basename(script) == "__main__.py":
        return False
    return not any("__main__" in line for line in linecache.getlines(script))


def _starts_alike_in_each_worker(loader: Any) -> bool:
    batches = itertools.islice(start_epoch(copy_with(loader, _with_workers(2))), 2)
    contents = list(map(_contents, batches))
    return len(contents) == 2 and contents[0] == contents[1]


def _load_twice(loader: Any, index: Any, workers: int) -> List[List[bytes]]:
    """Return the contents of the same few samples, loaded twice."""
    settings = _with_workers(workers)
    if loader.batch_sampler is None:
        settings["sampler"] = [index, index]
    else:
        settings["batch_sampler"] = [list(index)[:_SAMPLES_COMPARED]] * 2
    return [_contents(batch) for batch in start_epoch(copy_with(loader, settings))]


def _with_workers(workers: int) -> Dict[str, Any]:
    return {"num_workers": workers, "prefetch_factor": 2, "persistent_workers": False}


def _contents(batch: Any) -> List[bytes]:
    if torch.is_tensor(batch):
        return [batch.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()]
    if hasattr(batch, "items"):
        batch = [value for _, value in batch.items()]
    if isinstance(batch, (list, tuple)):
        return [part for item in batch for part in _contents(item)]
    return [pickle.dumps(batch)]
