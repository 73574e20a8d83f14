"""Gives a Keras program its changes as it starts, and follows the steps of `fit`.

Keras fixes them when a model is built and compiled, so each set of changes needs a run of its own. All of
those runs get one seed, and so the same weights and batches, by which their losses can be compared.
"""

import functools
import random
import sys
from importlib import import_module
from typing import Any, Dict, List

from . import places
from .program import Changes, Program, Reply, Work

keras: Any = import_module("keras")
numpy: Any = import_module("numpy")
_STEPS_COMPARED = 16
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def start(changes: Changes) -> None:
    """Follow the program that has just imported Keras."""
    KerasProgram(changes).attach()


class KerasProgram(Program):
    """A program that trains with `Model.fit`."""

    def __init__(self, changes: Changes) -> None:
        super().__init__(changes)
        self._stride = int(changes.get("steps_per_execution") or 1)
        self._model: Any = None
        self._given: List[str] = []  # the options that the program gave `compile`
        self._compiled_at: Any = None
        self._callbacks: List[Any] = []
        self._logs: Any = None
        self._steps = 0
        self._losses: Dict[int, float] = {}  # by the number of steps

    def attach(self) -> None:
        """Set the precision, and put the hooks in place."""
        for name in ("bfloat16", "float16"):
            if name in self.changes:
                keras.mixed_precision.set_global_policy("mixed_" + name)
        compile_model = keras.Model.compile

        @functools.wraps(compile_model)
        def compile_changed(model: Any, *arguments: Any, **named: Any) -> Any:
            self._given = list(named)
            self._compiled_at = places.here()
            if "jit_compile" in self.changes:
                named.setdefault("jit_compile", True)
            if "steps_per_execution" in self.changes:
                named.setdefault("steps_per_execution", self._stride)
            return compile_model(model, *arguments, **named)

        keras.Model.compile = compile_changed
        if self.is_trial:
            random.seed(0)  # The data may be drawn or split before the first layer is made.
            numpy.random.seed(0)
            self._follow_steps()

    def _follow_steps(self) -> None:
        make = keras.Model.make_train_function
        create = keras.layers.Layer.__init__
        begin = keras.callbacks.CallbackList.on_train_begin

        @functools.wraps(create)
        def create_seeded(layer: Any, *arguments: Any, **named: Any) -> None:
            keras.layers.Layer.__init__ = create
            keras.utils.set_random_seed(0)
            create(layer, *arguments, **named)

        @functools.wraps(make)
        def make_followed(model: Any, *arguments: Any, **named: Any) -> Any:
            make(model, *arguments, **named)
            if getattr(model.train_function, "func", None) != self._make_step:
                self._model = model
                model.train_function = functools.partial(self._make_step, model.train_function)
            return model.train_function

        @functools.wraps(begin)
        def begin_noted(listed: Any, *arguments: Any, **named: Any) -> Any:
            self._callbacks = listed.callbacks
            return begin(listed, *arguments, **named)

        keras.callbacks.CallbackList.on_train_begin = begin_noted
        keras.layers.Layer.__init__ = create_seeded
        keras.Model.make_train_function = make_followed

    def _make_step(self, function: Any, *arguments: Any, **named: Any) -> Any:
        result = function(*arguments, **named)
        self._logs = result[0] if isinstance(result, tuple) else result
        self._steps += self._stride
        if self._steps <= _STEPS_COMPARED:
            self._losses[self._steps] = self._loss()
        self.end_step()
        return result

    def _loss(self) -> float:
        return float(self._logs.get("loss", next(iter(self._logs.values()))))

    def wait_for_device(self) -> None:
        """Wait until the device has done all that it was given."""
        self._loss()

    def seconds_between(self, marks: List[Any]) -> List[float]:
        """Return the seconds of a single step, for each call that makes several."""
        return [seconds / self._stride for seconds in super().seconds_between(marks)]

    def check(self, changes: Changes, kept: Changes) -> Work:
        """Return the loss after the first steps, for gpuaid to compare with that of another run."""
        while self._steps < _STEPS_COMPARED:
            yield
        return {"loss": self._losses[max(self._losses)]}

    def describe(self) -> Reply:
        """Return what decides which changes are worth trying, and where they belong in the user's code."""
        policies = {layer.dtype_policy.name for layer in self._model._flatten_layers()}
        traits = {
            "trains": True,
            "float32": "float32" in policies,
            "mixed": any("16" in name for name in policies),
            "compiled": bool(getattr(self._model, "jit_compile", False)) or "jit_compile" in self._given,
            "several-steps": "steps_per_execution" in self._given,
            "batch-callbacks": any(map(_acts_on_each_batch, self._callbacks)),
        }
        return {
            "framework": "keras",
            **_describe_card(),
            "traits": [name for name, holds in traits.items() if holds],
            "stack": [places.place_of(frame) for frame in places.own_frames()],
            "places": {"compile": [self._compiled_at]},
        }


def _acts_on_each_batch(callback: Any) -> bool:
    """Tell whether a callback runs the user's own code for each batch."""
    codes = [getattr(getattr(callback, name, None), "__code__", None) for name in _BATCH_HOOKS]
    return any(code and places.is_own(code.co_filename) for code in codes)


def _describe_card() -> Reply:
    backend = keras.backend.backend()
    framework = sys.modules[backend]
    card, capability = "", 0
    if backend == "jax" and framework.default_backend() == "gpu":
        from .jax_program import capability_of

        card, capability = framework.devices()[0].device_kind, capability_of(framework.devices()[0])
    elif backend == "torch" and framework.cuda.is_available():
        card, capability = framework.cuda.get_device_name(), framework.cuda.get_device_capability()[0]
    elif backend == "tensorflow" and framework.config.get_visible_devices("GPU"):
        details = framework.config.experimental.get_device_details(
            framework.config.get_visible_devices("GPU")[0]
        )
        card, capability = details.get("device_name", "GPU"), details.get("compute_capability", [0])[0]
    return {"device": "cuda" if card else "cpu", "card": card, "capability": capability}
