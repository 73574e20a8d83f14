"""The live readings of the GPUs that a run's choice of card and its recorder draw on."""

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence

from gpuaid.collect.machine.answers import predict_ordinals
from gpuaid.collect.machine.sampler import Sampler
from gpuaid.model.machine import Gpu
from gpuaid.model.run import Sample
from gpuaid.model.size import GIB

SAME_FREE_BYTES = GIB // 4  # two runs whose GPUs had so nearly the same memory free met the same conditions
_SECONDS_BETWEEN_READINGS = 0.25
_FIRST_READING_SECONDS = 3.0  # that a slow or hung driver may delay the start
_SETTLING_SECONDS = 3.0


class Cards:
    """The latest reading of the GPUs, made by a child process: NVML may hang or crash."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.latest: tuple[float, Sequence[Gpu]] = (0.0, ())  # when, and what
        self._environ = environ
        self._listed: Sequence[Gpu] = ()
        self._lock = threading.Lock()
        self._answered = threading.Event()
        self._stack = contextlib.ExitStack()
        self._sampler: Sampler | None = None
        with contextlib.suppress(OSError):
            self._sampler = Sampler(self._receive, _SECONDS_BETWEEN_READINGS, environ)
            self._stack.enter_context(self._sampler).call_when_done(self._answered.set)

    @property
    def driver(self) -> str | None:
        """Return the driver's version, if it has answered."""
        return self._sampler.driver if self._sampler else None

    @property
    def gpus(self) -> Sequence[Gpu]:
        """Return all the cards of the latest reading."""
        _, gpus = self.latest
        return gpus

    def visible(self) -> list[Gpu]:
        """Return the cards that the program can see, the default first. The first call awaits a reading."""
        self._answered.wait(_FIRST_READING_SECONDS)
        self._answered.set()
        gpus = [gpu for gpu in self.gpus if gpu.ordinal is not None]
        return sorted(gpus, key=lambda gpu: gpu.ordinal or 0)

    def follow(self, environ: Mapping[str, str]) -> None:
        """Read the cards from now on as a program with these variables finds them: its MIG slice."""
        with self._lock:
            self._environ = environ
            when, _ = self.latest
            self.latest = (when, predict_ordinals(self._listed, environ))

    def settle(self, before: Sequence[Sample]) -> None:
        """Give the memory of a program that has just ended a moment to come back."""
        least_free = {sample.gpu: sample.free - SAME_FREE_BYTES for sample in before}
        deadline = time.monotonic() + _SETTLING_SECONDS
        while time.monotonic() < deadline:
            if all((gpu.free or 0) > least_free.get(gpu.index, -1) for gpu in self.gpus):
                return
            time.sleep(_SECONDS_BETWEEN_READINGS)

    def close(self) -> None:
        """End the child that reads."""
        self._stack.close()

    def _receive(self, gpus: Sequence[Gpu]) -> None:
        with self._lock:
            self._listed = gpus
            self.latest = (time.monotonic(), predict_ordinals(gpus, self._environ))
        self._answered.set()
