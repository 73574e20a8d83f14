"""Gives PyTorch's data loaders other workers. In a trial, they can change in the middle of an epoch."""

import copy
import inspect
import itertools
import pickle
import time
import warnings
from importlib import import_module
from typing import Any, Dict, Iterator, List, Optional, Tuple

from . import places
from .program import Changes, Reply
from .torch_cache import keeps_samples

torch: Any = import_module("torch")
_leaves = import_module("torch.utils._pytree").tree_flatten
_iterate = torch.utils.data.DataLoader.__iter__
_SAMPLES_COMPARED = 8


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


def _copy_with(loader: Any, settings: Dict[str, Any]) -> Any:
    other = copy.copy(loader)
    vars(other).update(settings, _iterator=None)
    return other


def _start(loader: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")  # the number was measured
        return _iterate(loader)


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


def iterate_changed(loader: Any, changes: Changes) -> Any:
    """Start an epoch of a loader, with the changes made for good."""
    if not would_be_duplicated(loader.dataset) or loader.num_workers:
        vars(loader).update(settings_for(loader, changes))
    return _start(loader)


class Feed:
    """The batches of one loader in a trial. Once restarted, it has epochs of its own, and never runs dry."""

    def __init__(self, loader: Any, program: Any) -> None:
        self.loader = loader
        self._batches = [0]  # in each of the latest steps, and in this one
        self.batch_bytes = 0
        self._program = program
        self._settings: Dict[str, Any] = {}
        self._copies: Dict[str, Any] = {}
        self._source: Any = None
        self._is_restarted = False
        try:
            self.length = len(loader)
        except TypeError:
            self.length = 0

    def epoch(self) -> Iterator[Any]:
        """Yield as many batches as the program expects of one epoch."""
        if not self._is_restarted:
            self._source = _start(self.loader)
        for number in itertools.count():
            if self._is_restarted and self.length and number >= self.length:
                return
            started = time.perf_counter()
            try:
                batch = self._next_batch()
            except StopIteration:
                return
            self._program.waited += time.perf_counter() - started
            self._batches[-1] += 1
            self.batch_bytes = self.batch_bytes or _bytes_on_host(batch)
            yield batch

    def note_step(self) -> None:
        """Hear that a step has ended."""
        self._batches = [*self._batches[-3:], 0]

    def batches_per_step(self) -> int:
        """Return how many batches a step takes, which is several where gradients are accumulated."""
        return max(sorted(self._batches)[len(self._batches) // 2], 1)

    def _next_batch(self) -> Any:
        if self._source is not None:
            try:
                return next(self._source)
            except StopIteration:
                if not self._is_restarted:
                    raise
                self._program.is_disturbed = True
        self._source = None
        self._source = _start(self._copies[str(self._settings)])
        return next(self._source)

    def apply(self, changes: Changes) -> None:
        """Take the next batches from a loader with these changes."""
        settings = settings_for(self.loader, changes)
        if settings != self._settings:
            self._settings = settings
            self.restart()

    def restart(self) -> int:
        """Make the next batch the first of an epoch, and return the number of workers."""
        _bring_to_rest(self._source)
        self._source = None
        self._is_restarted = True
        key = str(self._settings)
        if key not in self._copies:
            loader = self._copies[key] = _copy_with(self.loader, self._settings)
            if loader.persistent_workers:  # they start once only, which is no part of an epoch
                _bring_to_rest(_start(loader))
        return int(self._copies[key].num_workers)

    def describe(self) -> Reply:
        """Return the loader's settings, and whether workers would cost it a cache."""
        loader = self.loader
        may_reuse_samples = self._program.trains and not loader.num_workers
        return {
            "workers": loader.num_workers,
            "persistent": loader.persistent_workers,
            "pinned": loader.pin_memory,
            "batch_bytes": self.batch_bytes,
            "keeps_samples": may_reuse_samples and keeps_samples(loader.dataset),
        }

    def check(self, changes: Changes) -> Reply:
        """Return what the changes do to the batches: same, random, repeated, other, duplicated or stale."""
        loader = self.loader
        settings = settings_for(loader, changes)
        if "persistent_workers" in settings and {"epoch", "set_epoch"} & set(dir(loader.dataset)):
            return {"batches": "stale"}
        if "num_workers" not in settings:
            return {"batches": "same"}
        if isinstance(loader.dataset, torch.utils.data.IterableDataset):
            is_duplicated = would_be_duplicated(loader.dataset) or self._starts_alike_in_each_worker()
            return {"batches": "duplicated" if is_duplicated else "reordered"}
        index = next(iter(loader._index_sampler))
        first, second = self._load_twice(index, min(loader.num_workers, 1))
        of_one_worker, of_another = self._load_twice(index, 2)
        if first == second:
            return {"batches": "same" if first == of_one_worker == of_another else "other"}
        is_repeated = of_one_worker == of_another and loader.num_workers < 2
        return {"batches": "repeated" if is_repeated else "random"}

    def _starts_alike_in_each_worker(self) -> bool:
        batches = itertools.islice(_start(_copy_with(self.loader, _with_workers(2))), 2)
        contents = list(map(_contents, batches))
        return len(contents) == 2 and contents[0] == contents[1]

    def _load_twice(self, index: Any, workers: int) -> List[List[bytes]]:
        """Return the contents of the same few samples, loaded twice."""
        settings = _with_workers(workers)
        if self.loader.batch_sampler is None:
            settings["sampler"] = [index, index]
        else:
            settings["batch_sampler"] = [list(index)[:_SAMPLES_COMPARED]] * 2
        return [_contents(batch) for batch in _start(_copy_with(self.loader, settings))]


def _with_workers(workers: int) -> Dict[str, Any]:
    return {"num_workers": workers, "prefetch_factor": 2, "persistent_workers": False}


def _bring_to_rest(source: Any) -> None:
    """Wait until an iterator's workers are idle or gone, so that they take no time from the next turn."""
    if getattr(source, "_persistent_workers", False):
        source._sampler_iter = iter(())
        for _ in source:
            pass
    elif hasattr(source, "_shutdown_workers"):
        source._shutdown_workers()


def _contents(batch: Any) -> List[bytes]:
    if torch.is_tensor(batch):
        return [batch.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()]
    if hasattr(batch, "items"):
        batch = [value for _, value in batch.items()]
    if isinstance(batch, (list, tuple)):
        return [part for item in batch for part in _contents(item)]
    return [pickle.dumps(batch)]


def _bytes_on_host(batch: Any) -> int:
    leaves, _ = _leaves(dict(batch) if hasattr(batch, "keys") and hasattr(batch, "items") else batch)
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.device.type == "cpu"]
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


class Loaders:
    """All of a program's loaders. Changes go to those that feed its steps, and to others of the same data."""

    def __init__(self, program: Any) -> None:
        self.main: Optional[Feed] = None
        self._program = program
        self._feeds: Dict[int, Feed] = {}
        self._made: List[Tuple[type, Any]] = []  # each dataset's type, and where its loader was made
        self._changed_kinds: List[type] = []

    def note_new(self, loader: Any) -> None:
        """Remember where a loader was made."""
        if self._program.is_trial:
            self._made.append((type(loader.dataset), places.here()))

    def iterate(self, loader: Any) -> Any:
        """Start an epoch of a loader."""
        program = self._program
        feeds_steps = torch.is_grad_enabled() or not program.trains
        if torch.utils.data.get_worker_info():
            return _iterate(loader)
        if not program.is_trial:
            if feeds_steps and type(loader.dataset) not in self._changed_kinds:
                self._changed_kinds.append(type(loader.dataset))
            if type(loader.dataset) in self._changed_kinds:
                return iterate_changed(loader, program.changes)
            return _iterate(loader)
        program.is_disturbed = True
        if not feeds_steps:
            return _iterate(loader)
        feed = self._feeds.setdefault(id(loader), Feed(loader, program))
        return _Epoch(feed, self)

    def note_batch(self, feed: Feed) -> None:
        """Take the loader that gave the latest batch for the main one, until the steps have begun."""
        if not (self.main and self._program.steps):
            self.main = feed
        elif feed is not self.main and self._places_of(feed) == self._places_of(self.main):
            is_made_anew = feed.length == self.main.length  # for each epoch
            if is_made_anew:
                self._feeds.pop(id(self.main.loader), None)
                self.main = feed
                feed.apply(self._program.changes)

    def describe(self) -> Optional[Reply]:
        """Return the main loader's settings, and where the loaders of its kind of data are made."""
        if not self.main:
            return None
        return dict(self.main.describe(), places=self._places_of(self.main))

    def _places_of(self, feed: Feed) -> List[Any]:
        found: List[Any] = []
        for kind, place in self._made:
            if kind is type(feed.loader.dataset) and place and place not in found:
                found.append(place)
        return found


class _Epoch:
    """Stands in for a loader's iterator."""

    def __init__(self, feed: Feed, loaders: Loaders) -> None:
        self._feed = feed
        self._loaders = loaders
        self._batches = feed.epoch()

    def __iter__(self) -> "_Epoch":
        return self

    def __len__(self) -> int:
        return len(self._feed.loader)

    def __next__(self) -> Any:
        self._loaders.note_batch(self._feed)
        return next(self._batches)
