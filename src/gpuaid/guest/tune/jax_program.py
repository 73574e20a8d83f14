"""Finds the function that makes a JAX program's steps, and calls it with the changes.

That is the compiled function that takes a gradient, or the user's own function around a gradient that is not
compiled. Without any gradient, it is the compiled function with the largest input.
"""

import contextlib
import functools
import sys
import time
import types
from importlib import import_module
from typing import Any, Dict, Generator, List, Optional

from . import places
from .jax_halving import call_halved, computes_in_16_bits, describe_loss
from .jax_traces import are_alike, trace_anew
from .program import Changes, Program, Reply, Work

jax: Any = import_module("jax")
numpy: Any = import_module("numpy")
_jit = jax.jit
_CALLS_WITH_GRADIENT = 3  # after which a function is taken for the step
_CALLS_WITHOUT_GRADIENT = 12
_MOST_GRADIENTS = 32
_MOST_VALUES = 65536  # that are compared of one array
_WOULD_FREEZE = (
    "the step reads a changing global or NumPy's random numbers, which jax.jit would freeze. "
    "Pass them as arguments."
)
_NARROWER = {"float64": "float32", "int64": "int32", "complex128": "complex64"}


def start(changes: Changes) -> None:
    """Follow the program that has just imported JAX."""
    JaxProgram(changes).attach()


class _Function:
    """Stands in for a function that may make the steps."""

    def __init__(self, function: Any, program: "JaxProgram", is_compiled: bool, source: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.is_compiled = is_compiled
        self.is_bare = not is_compiled or isinstance(source, _Function)  # the update is not compiled with it
        self.has_gradient = False
        self.calls = 0
        self.input_size = 0
        self.code = getattr(source, "__code__", None)
        self._program = program

    def __getattr__(self, name: str) -> Any:
        if name == "function":
            raise AttributeError(name)
        return getattr(self.function, name)

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> Any:
        return _unchanged, (self.function,)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._program.call(self, arguments, named)


def _unchanged(value: Any) -> Any:
    return value


def _arrays_in(value: Any) -> List[Any]:
    return [leaf for leaf in jax.tree_util.tree_leaves(value) if isinstance(leaf, (jax.Array, numpy.ndarray))]


def _is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(value))


class JaxProgram(Program):
    """A program that computes with JAX."""

    def __init__(self, changes: Changes) -> None:
        super().__init__(changes)
        self.forget()

    def forget(self) -> None:
        """Get ready for the program to start again in this process."""
        if self.is_trial:
            self.changes = {}
        self._step: Optional[_Function] = None
        self._compiled_step: Any = None
        self._running: List[_Function] = []
        self._called: List[_Function] = []
        self._gradients: Dict[Any, _Function] = {}
        self._frames_of_gradient: List[Any] = []
        self._types: List[Any] = []  # of the step's inputs, as the program gives them
        self._was_narrowed = False
        self._halves = False
        self._is_mixed = False
        self._loss: Optional[Reply] = None
        self._result: Any = None
        self._keeps_inputs = False
        self._inputs: Any = None

    def attach(self) -> None:
        """Put the hooks in place."""

        @functools.wraps(_jit)
        def jit(*arguments: Any, **named: Any) -> Any:
            if not arguments and "fun" not in named:
                return functools.partial(jit, **named)
            compiled = _jit(*arguments, **named)
            caller = sys._getframe(1)
            if not (places.is_own(caller.f_code.co_filename) or "nnx" in caller.f_globals["__name__"]):
                return compiled
            return _Function(compiled, self, True, arguments[0] if arguments else None)

        jax.jit = jit
        jax.grad = self._watch_gradients(jax.grad)
        jax.value_and_grad = self._watch_gradients(jax.value_and_grad)

    def _watch_gradients(self, transform: Any) -> Any:
        @functools.wraps(transform)
        def watching(fun: Any, *arguments: Any, **named: Any) -> Any:
            for function in self._running:
                function.has_gradient = True
            gradient = transform(self._with_precision(fun), *arguments, **named)
            if self._running or len(self._gradients) > _MOST_GRADIENTS:
                return gradient
            watched = _Function(gradient, self, False, fun)
            watched.has_gradient = True
            return self._gradients.setdefault((transform, id(fun), repr((arguments, named))), watched)

        return watching

    def _with_precision(self, loss: Any) -> Any:
        """Return a loss function of the user's that computes in bfloat16 whenever the step asks for that."""
        if not (isinstance(loss, types.FunctionType) and places.is_own(loss.__code__.co_filename)):
            return loss

        @functools.wraps(loss)
        def compute(*arguments: Any, **named: Any) -> Any:
            if self._halves:
                return call_halved(loss, arguments, named)
            if self.is_trial and not self._loss:
                with contextlib.suppress(Exception):  # not every function can be traced
                    self._loss = describe_loss(loss, arguments)
                    self._is_mixed = computes_in_16_bits(loss, arguments, named)
            return loss(*arguments, **named)

        return compute

    def call(self, function: _Function, arguments: Any, named: Any) -> Any:
        """Call a function. If it makes the steps, do so with the changes."""
        if self._running:
            self._running[0].has_gradient |= function.has_gradient
            return function.function(*arguments, **named)
        if function is not self._step:
            return self._call_other(function, arguments, named)
        if not self._types:
            self._types = [array.dtype for array in _arrays_in((arguments, named))]
        if self._keeps_inputs:
            self._inputs = _copied((arguments, named))
        result = self._compute(self.changes, arguments, named)
        if self.is_trial:
            self._result = result
            self.end_step()
        return result

    def _call_other(self, function: _Function, arguments: Any, named: Any) -> Any:
        self._running.append(function)
        try:
            result = function.function(*arguments, **named)
        finally:
            self._running.pop()
        if not (self._step or _is_traced(result)):
            function.input_size = sum(array.size for array in _arrays_in((arguments, named)))
            self._consider(function)
        return result

    def _consider(self, function: _Function) -> None:
        """Count a call, and choose the step once it is plain which function that is."""
        function.calls += 1
        if function.calls == 1:
            self._called.append(function)
        if function.has_gradient and function.is_bare and self._adopt_caller():
            return
        if function.has_gradient and function.calls >= _CALLS_WITH_GRADIENT:
            self._step = function
        elif function.calls >= _CALLS_WITHOUT_GRADIENT and not any(x.has_gradient for x in self._called):
            repeated = [each for each in self._called if each.calls >= _CALLS_WITH_GRADIENT]
            largest = max(repeated, key=lambda each: each.input_size)
            if largest.input_size > 100:  # or else it only draws numbers
                self._step = largest

    def _adopt_caller(self) -> bool:
        """Take for the step the outermost global function that is called anew for each gradient."""
        earlier, frames = self._frames_of_gradient, places.own_frames()
        self._frames_of_gradient = frames
        for frame in reversed(frames):
            if not earlier or frame in earlier or not frame.f_back:
                continue
            names = frame.f_back.f_globals
            for name, value in names.items():
                if isinstance(value, types.FunctionType) and value.__code__ is frame.f_code:
                    self._step = names[name] = _Function(value, self, False, value)
                    self._step.has_gradient = True
                    self._frames_of_gradient = []
                    return True
        return False

    def _compute(self, changes: Changes, arguments: Any, named: Any) -> Any:
        assert self._step
        function = self._step.function
        if "jit" in changes and not self._step.is_compiled:
            function = self._compiled_step = self._compiled_step or _jit(function)
        self._running.append(self._step)
        try:
            with contextlib.ExitStack() as settings:
                self._was_narrowed |= "float32" in changes
                if self._was_narrowed:
                    arguments, named = self._with_types((arguments, named), "float32" in changes)
                if "float32" in changes:
                    owner = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
                    settings.enter_context(owner.enable_x64(False))
                self._halves = "bfloat16" in changes
                if self._halves:  # the usual precision by another name, under which JAX traces anew
                    settings.enter_context(jax.default_matmul_precision("bfloat16"))
                if "bfloat16_products" in changes:
                    settings.enter_context(jax.default_matmul_precision("BF16_BF16_F32"))
                if "no_debug_nans" in changes:
                    settings.enter_context(jax.debug_nans(False))
                return function(*arguments, **named)
        finally:
            self._halves = False
            self._running.pop()

    def _with_types(self, inputs: Any, narrow: bool) -> Any:
        """Return the inputs in 32 bits, or else in the types that the program gave them at first."""
        leaves, shape = jax.tree_util.tree_flatten(inputs)
        arrays = [at for at, leaf in enumerate(leaves) if isinstance(leaf, (jax.Array, numpy.ndarray))]
        for at, dtype in zip(arrays, self._types):
            if dtype.name in _NARROWER:
                wanted = _NARROWER[dtype.name] if narrow else dtype
                if leaves[at].dtype != wanted:
                    leaves[at] = leaves[at].astype(wanted)
        return jax.tree_util.tree_unflatten(shape, leaves)

    def wait_for_device(self) -> None:
        """Wait until the device has done all that it was given."""
        with contextlib.suppress(RuntimeError):  # the result may have been given away
            jax.block_until_ready(self._result)

    def check(self, changes: Changes, kept: Changes) -> Work:
        """Return how one step's loss, and what it does to the weights, differ with these changes."""
        earlier_inputs = yield from self._record_inputs()
        other_batch = _split(earlier_inputs, self._compute({}, *_copied(earlier_inputs)))
        del earlier_inputs
        inputs = yield from self._record_inputs()
        before = _split(inputs, self._compute({}, *_copied(inputs)))
        if "jit" in changes and not before["arrays"]:
            raise ValueError("the step returns no new weights, and jax.jit would lose what it does in place")
        if "jit" in changes and "jit" not in kept:
            yield from self._refuse_impure_step(inputs)
        started = time.perf_counter()
        after = _split(inputs, self._compute(changes, *_copied(inputs)))
        seconds = time.perf_counter() - started
        batch = self._differences(before, other_batch)
        reply = {"change": self._differences(before, after), "batch": batch, "seconds": seconds}
        if "float32" in changes and self._draws_numbers(inputs):  # one key gives other numbers in 32 bits
            reply["chance"] = batch
        return reply

    def _refuse_impure_step(self, inputs: Any) -> Generator[None, None, None]:
        """Raise ValueError if the step computes something else from the same inputs a step later."""
        compute = functools.partial(self._compute, {})
        first = trace_anew(compute, inputs)
        yield
        if not are_alike(first, trace_anew(compute, inputs)):
            raise ValueError(_WOULD_FREEZE)

    def _draws_numbers(self, inputs: Any) -> bool:
        try:
            return "random_bits" in str(jax.make_jaxpr(lambda: self._compute({}, *_copied(inputs)))())
        except Exception:  # not every function can be traced
            return False

    def _record_inputs(self) -> Generator[None, None, Any]:
        self._keeps_inputs = True
        try:
            yield
        finally:
            self._keeps_inputs = False
        inputs, self._inputs = self._inputs, None
        return inputs

    def _differences(self, before: Dict[str, List[Any]], after: Dict[str, List[Any]]) -> Dict[str, float]:
        assert self._step
        found = {}
        if before["loss"]:
            found["loss"] = _share(after["loss"][0], before["loss"][0])
        if not before["arrays"]:
            return found
        old, new = numpy.concatenate(before["arrays"]), numpy.concatenate(after["arrays"])
        if old.shape != new.shape:
            return found
        if self._step.has_gradient:
            found["gradients"] = _share(new, old)
            found["gradient_size"] = _share(numpy.linalg.norm(new), numpy.linalg.norm(old))
        else:
            found["outputs"] = _share(new, old)
        return found

    def describe(self) -> Reply:
        """Return what decides which changes are worth trying, and where they belong in the user's code."""
        step = self._step
        assert step
        device = jax.devices()[0]
        types_ = {dtype.name for dtype in self._types}
        self._is_mixed |= bool(types_ & {"bfloat16", "float16"})
        traits = {
            "trains": step.has_gradient,
            "float64": "float64" in types_,
            "float32": "float32" in types_,
            "mixed": bool(jax.config.jax_default_matmul_precision) or self._is_mixed,
            "compiled": step.is_compiled,
            "debug-nans": bool(jax.config.jax_debug_nans),
        }
        model = {"name": step.code.co_name if step.code else "", "called_at": places.here()}
        if step.code and step not in self._gradients.values():
            model["named_at"] = {"file": step.code.co_filename, "line": step.code.co_firstlineno}
        return {
            "framework": "jax",
            "device": "cuda" if device.platform == "gpu" else device.platform,
            "card": device.device_kind if device.platform == "gpu" else "",
            "capability": capability_of(device),
            "processes": jax.process_count(),
            "traits": [name for name, holds in traits.items() if holds],
            "stack": [places.place_of(frame) for frame in places.own_frames()],
            "models": [model],
            "loss": self._loss,
        }


def capability_of(device: Any) -> int:
    """Return the first number of an NVIDIA card's compute capability, or 0."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdigit() else 0


def _copied(value: Any) -> Any:
    """Return a copy of the arrays in a value, which a function may then give away."""
    return jax.tree_util.tree_map(lambda leaf: leaf.copy() if isinstance(leaf, jax.Array) else leaf, value)


def _values_of(array: Any) -> Any:
    return numpy.asarray(array).ravel()[:: (array.size // _MOST_VALUES) | 1].astype("float64")


def _is_real(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.floating))


def _split(inputs: Any, result: Any) -> Dict[str, List[Any]]:
    """Return a step's single numbers, and its arrays. Of a new state, that is its change by the step."""
    state = list(filter(_is_real, _arrays_in(inputs)))
    parts: Dict[str, List[Any]] = {"loss": [], "arrays": []}
    for array in filter(_is_real, _arrays_in(result)):
        values = _values_of(array)
        if state and state[0].shape == array.shape:
            old = _values_of(state.pop(0))
            is_update = numpy.linalg.norm(values - old) < numpy.linalg.norm(values)  # not so a gradient
            parts["arrays"].append(values - old if is_update else values)
        else:
            parts["loss" if array.ndim == 0 else "arrays"].append(values)
    return parts


def _share(new: Any, old: Any) -> float:
    return float(numpy.linalg.norm(new - old) / max(numpy.linalg.norm(old), 1e-300))
