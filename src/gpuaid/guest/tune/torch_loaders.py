"""Follows the data loaders that feed a program's steps, and lets a trial change them within an epoch."""

import itertools
import math
import time
from importlib import import_module
from typing import Any, Dict, Iterator, List, Optional, Tuple

from . import places
from .program import Changes, Reply
from .torch_batches import VERDICTS, check_batches, sketch
from .torch_cache import keeps_samples
from .torch_workers import (
    bring_to_rest,
    copy_with,
    iterate_changed,
    iterate_unchanged,
    settings_for,
    start_epoch,
)

torch: Any = import_module("torch")
_leaves = import_module("torch.utils._pytree").tree_flatten
_FIRST_STEPS = 3  # by which each loader that feeds the steps has given another batch


class Feed:
    """The batches of one loader in a trial. Once restarted, it has epochs of its own, and never runs dry."""

    def __init__(self, loader: Any, program: Any) -> None:
        self.loader = loader
        self.first_step = program.steps
        self.batch_bytes = 0
        self.serves_one_epoch = False  # as the loader before it did, so its workers cannot persist
        self.sketch: List[str] = []  # of the dataset, after its first step
        self._batches = [0]  # in each of the latest steps, and in this one
        self._steps_of_this_epoch = 0
        self._steps_of_last_epoch = 0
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
        if self._steps_of_this_epoch:
            self._steps_of_last_epoch = self._steps_of_this_epoch
            self._steps_of_this_epoch = 0
        if not self._is_restarted:
            self._source = start_epoch(self.loader)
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
        if len(self._batches) == 1:
            self.sketch = sketch(self.loader.dataset)
        self._batches = [*self._batches[-3:], 0]
        self._steps_of_this_epoch += 1

    def batches_per_step(self) -> int:
        """Return how many batches a step takes, which is several where gradients are accumulated."""
        return max(sorted(self._batches)[len(self._batches) // 2], 1)

    def is_in_first_epoch(self) -> bool:
        """Tell whether the program has made all its steps with this loader in one pass over it."""
        return not self._steps_of_last_epoch

    def steps_per_epoch(self) -> int:
        """Return how many steps the program makes before it starts the loader anew, or 0 if that is unknown.

        Some leave each epoch early, and `next(iter(loader))` does so after one batch.
        """
        whole = self.length // self.batches_per_step()
        return min(filter(None, (whole, self._steps_of_last_epoch)), default=0)

    def _next_batch(self) -> Any:
        if self._source is not None:
            try:
                return next(self._source)
            except StopIteration:
                if not self._is_restarted:
                    raise
                self._program.is_disturbed = True
        self._source = None
        self._source = start_epoch(self._copies[str(self._settings)])
        return next(self._source)

    def apply(self, changes: Changes) -> None:
        """Take the next batches from a loader with these changes."""
        settings = settings_for(self.loader, changes)
        if self.serves_one_epoch:
            settings.pop("persistent_workers", None)
        if settings != self._settings:
            self._settings = settings
            self.restart()

    def restart(self) -> int:
        """Make the next batch the first of an epoch. Return the steps that one batch of each worker feeds."""
        bring_to_rest(self._source)
        self._source = None
        self._is_restarted = True
        key = str(self._settings)
        if key not in self._copies:
            loader = self._copies[key] = copy_with(self.loader, self._settings)
            if loader.persistent_workers:  # they start once only, which is no part of an epoch
                bring_to_rest(start_epoch(loader))
        return math.ceil(int(self._copies[key].num_workers) / self.batches_per_step())


def _bytes_on_host(batch: Any) -> int:
    leaves, _ = _leaves(dict(batch) if hasattr(batch, "keys") and hasattr(batch, "items") else batch)
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.device.type == "cpu"]
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


class Loaders:
    """All of a program's loaders. Changes go to those that feed its steps, and to others of the same data."""

    def __init__(self, program: Any) -> None:
        self.feeding: List[Feed] = []  # several where the loop zips them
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
            return iterate_unchanged(loader)
        if not program.is_trial:
            if feeds_steps and type(loader.dataset) not in self._changed_kinds:
                self._changed_kinds.append(type(loader.dataset))
            if type(loader.dataset) in self._changed_kinds:
                return iterate_changed(loader, program.changes)
            return iterate_unchanged(loader)
        program.is_disturbed = True
        if not feeds_steps:
            return iterate_unchanged(loader)
        feed = self._feeds.setdefault(id(loader), Feed(loader, program))
        return _Epoch(feed, self)

    def note_batch(self, feed: Feed) -> None:
        """Hear which loader is asked for a batch. Before the first step, only the latest one counts."""
        if feed in self.feeding:
            return
        if not (self.feeding and self._program.steps):
            self.feeding = [feed]
            return
        is_zipped = not feed.first_step and self._program.steps < _FIRST_STEPS
        if not is_zipped:
            earlier = self._find_forerunner(feed)
            if not earlier:
                return
            feed.serves_one_epoch = earlier.is_in_first_epoch()
            self.feeding.remove(earlier)
            self._feeds.pop(id(earlier.loader), None)
        self.feeding.append(feed)
        feed.apply(self._program.changes)

    def _find_forerunner(self, feed: Feed) -> Optional[Feed]:
        """Return the feed that this one takes the place of, where a loader is made anew for each epoch."""
        for earlier in self.feeding:
            if earlier.length == feed.length and self._places_of([earlier]) == self._places_of([feed]):
                return earlier
        return None

    def restart(self) -> Tuple[int, int]:
        """Make the input start cold, as in a new epoch. Return its steps per epoch or 0, and its workers."""
        epochs = [feed.steps_per_epoch() for feed in self.feeding]
        workers = [feed.restart() for feed in self.feeding]
        return min(filter(None, epochs), default=0), max(workers, default=0)

    def check(self, changes: Changes) -> str:
        """Return the gravest thing that the changes do to the batches."""
        verdicts = [check_batches(feed.loader, changes, feed.sketch) for feed in self.feeding]
        return min(verdicts, key=VERDICTS.index)

    def describe(self) -> Optional[Reply]:
        """Return the settings of the loaders that feed the steps, and where those of their data are made."""
        loaders = [feed.loader for feed in self.feeding]
        if not loaders:
            return None
        in_this_process = [loader.dataset for loader in loaders if not loader.num_workers]
        return {
            "workers": min(loader.num_workers for loader in loaders),
            "persistent": all(loader.persistent_workers for loader in loaders),
            "pinned": all(loader.pin_memory for loader in loaders),
            "batch_bytes": sum(feed.batch_bytes for feed in self.feeding),
            "keeps_samples": self._program.trains and any(map(keeps_samples, in_this_process)),
            "places": self._places_of(self.feeding),
        }

    def _places_of(self, feeds: List[Feed]) -> List[Any]:
        kinds = {type(feed.loader.dataset) for feed in feeds}
        found: List[Any] = []
        for kind, place in self._made:
            if kind in kinds and place and place not in found:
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
