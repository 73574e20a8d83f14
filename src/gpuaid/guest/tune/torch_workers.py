"""Starts one of PyTorch's data loaders with other workers than it was made with."""

import copy
import inspect
import warnings
from importlib import import_module
from typing import Any, Dict

from . import places
from .program import Changes

torch: Any = import_module("torch")
iterate_unchanged = torch.utils.data.DataLoader.__iter__


def settings_for(loader: Any, changes: Changes) -> Dict[str, Any]:
    """Return the loader's attributes that the changes alter."""
    workers = max(int(changes.get("num_workers") or 0), loader.num_workers)
    wanted = {
        "num_workers": workers,
        "prefetch_factor": loader.prefetch_factor or (2 if workers else None),
        "persistent_workers": loader.persistent_workers or (workers > 0 and "persistent_workers" in changes),
        "pin_memory": loader.pin_memory or "pin_memory" in changes,
    }
    return {name: value for name, value in wanted.items() if value != getattr(loader, name)}


def copy_with(loader: Any, settings: Dict[str, Any]) -> Any:
    """Return a loader of the same dataset, with these attributes."""
    other = copy.copy(loader)
    vars(other).update(settings, _iterator=None)
    return other


def start_epoch(loader: Any) -> Any:
    """Return a loader's iterator, with no warning of too many workers, since their number was measured."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        return iterate_unchanged(loader)


def iterate_changed(loader: Any, changes: Changes) -> Any:
    """Start an epoch of a loader, with the changes made for good."""
    if not would_be_duplicated(loader.dataset) or loader.num_workers:
        vars(loader).update(settings_for(loader, changes))
    return start_epoch(loader)


def would_be_duplicated(dataset: Any) -> bool:
    """Tell whether each worker would yield the whole dataset, as an iterable one does by default."""
    if not isinstance(dataset, torch.utils.data.IterableDataset):
        return False
    for kind in type(dataset).__mro__:
        if places.is_own(getattr(inspect.getmodule(kind), "__file__", None) or "script"):
            codes = [item.__code__ for item in vars(kind).values() if hasattr(item, "__code__")]
            if any("get_worker_info" in code.co_names for code in codes):
                return False
    return type(dataset).__module__.partition(".")[0] not in ("datasets", "webdataset")


def bring_to_rest(source: Any) -> None:
    """Wait until an iterator's workers are idle or gone, so that they take no time from the next turn."""
    if getattr(source, "_persistent_workers", False):
        source._sampler_iter = iter(())
        for _ in source:
            pass
    elif hasattr(source, "_shutdown_workers"):
        source._shutdown_workers()
