"""Finds the steps of a PyTorch program and its outermost modules, and applies the changes to them.

A step ends when the last optimiser has stepped, or, with no optimiser, when the first model is called again.
"""

import functools
import sys
import time
import weakref
from importlib import import_module
from typing import Any, Dict, List, Tuple

from . import places, torch_settings
from .program import Changes, Program, Reply, Work
from .torch_loaders import Loaders
from .torch_models import Model, compile_unwatched, is_compiling
from .torch_search import ModelSearch

torch: Any = import_module("torch")
_MOST_STEPS_OF_OTHERS = 12  # after which an optimiser is taken to have stopped


def start(changes: Changes) -> None:
    """Follow the program that has just imported PyTorch."""
    if not hasattr(torch.nn.Module, "_compiled_call_impl"):
        raise RuntimeError("it takes PyTorch 2.1 or later")
    TorchProgram(changes).attach()


def _call_after(owner: Any, name: str, note: Any) -> None:
    """Have `note` called with the first argument, if any, after each call of a function."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def noting(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        note(arguments[0] if arguments else None)
        return result

    setattr(owner, name, noting)


class TorchProgram(Program):
    """A program that trains or predicts with PyTorch."""

    def __init__(self, changes: Changes) -> None:
        super().__init__(changes)
        self.trains = False
        self._at_start = changes
        self.compiles = False  # by itself
        self.steps = 0  # with the present models
        self.models: List[Model] = []
        self.device = "cpu"
        self.tape: Any = None
        self._loaders = Loaders(self)
        self._switches = torch_settings.Switches()
        self._scaler = torch_settings.LossScaler()
        self._search: Any = None
        self._autocasts = False
        self._optimisers: Any = weakref.WeakKeyDictionary()  # each -> where it was made
        self._leader: Any = (
            None  # the optimiser whose steps count: the last one, after which no graph is open
        )
        self._others: List[int] = []  # the optimisers that have stepped since it did
        self._backward_at: Any = None
        self._empties: List[Any] = []  # where the program empties the cache
        self._graphs = 0

    def attach(self) -> None:
        """Put the hooks in place."""
        loader = torch.utils.data.DataLoader
        _call_after(loader, "__init__", lambda made: self._loaders.note_new(made))
        loader.__iter__ = functools.wraps(loader.__iter__)(lambda made: self._loaders.iterate(made))
        _call_after(torch.optim.Optimizer, "__init__", self._note_optimiser)
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._after_optimiser)
        torch.compile = functools.wraps(torch.compile)(functools.partial(self._compile))
        if self.is_trial:
            _call_after(torch.cuda, "empty_cache", self._note_emptying)
        if self.is_trial or "float16" in self.changes:
            run = torch.autograd.backward
            torch.autograd.backward = functools.wraps(run)(
                lambda *arguments, **named: self._backward(run, *arguments, **named)
            )
        self._switches.apply(self.changes)  # cuDNN keeps the first algorithm that it has chosen
        self._search = ModelSearch(self)

    def _compile(self, model: Any = None, **options: Any) -> Any:
        """Compile something for the program, and keep the search for models out of it."""
        if model is None:
            return functools.partial(self._compile, **options)
        compiled = compile_unwatched(model, **options)
        self.compiles |= places.is_own(sys._getframe(1).f_code.co_filename)
        if isinstance(compiled, torch.nn.Module):
            kind = type(compiled)
            if not hasattr(kind.__call__, "is_shielded"):
                kind.__call__ = self._shield(kind.__call__, lambda arguments: arguments[0])
            return compiled
        owner = getattr(model, "__self__", None)
        return self._shield(compiled, lambda _: owner if isinstance(owner, torch.nn.Module) else None)

    def _shield(self, call: Any, module_of: Any) -> Any:
        @functools.wraps(call)
        def shielded(*arguments: Any, **named: Any) -> Any:
            if is_compiling() or not self._search:
                return call(*arguments, **named)
            return self._search.call_compiled(module_of(arguments), call, arguments, named)

        vars(shielded)["is_shielded"] = True
        return shielded

    def _note_emptying(self, _: Any) -> None:
        if self.steps and len(self._empties) < 100:
            self._empties.append(places.here())

    def _note_optimiser(self, optimiser: Any) -> None:
        self.trains = True
        self._optimisers[optimiser] = places.here()
        self.is_disturbed = True
        if not self._search:
            self._search_again()

    def _search_again(self) -> None:
        for model in self.models:
            model.release()
        self._match_optimisers()
        self.models = []
        self.steps = 0
        self._leader = None
        self._search = ModelSearch(self)

    def _backward(self, run: Any, *arguments: Any, **named: Any) -> Any:
        self._backward_at = self._backward_at or places.here()
        if "float16" in self.changes and self.models and not self.tape:
            return self._scaler.backward(run, self.weights(), *arguments, **named)
        return run(*arguments, **named)

    def _after_optimiser(self, optimiser: Any, arguments: Any, named: Any) -> None:
        if is_compiling() or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            return
        if optimiser is not self._leader:
            self._others.append(id(optimiser))
            is_last = bool(self._search) and set(self._others) >= set(map(id, self._optimisers))
            if not is_last and len(self._others) < _MOST_STEPS_OF_OTHERS:
                return
            self._leader = optimiser
        self._others.clear()
        if self._search:
            self.adopt_models()
        self._count_step()

    def adopt_models(self) -> None:
        """Take over the calls of the modules that the search has found."""
        found = self._search.stop()
        self._autocasts = self._search.autocasts
        self._search = None
        self.models = [
            Model(module, self, seen["is_trained"] and self.trains, seen["where"])
            for module, seen in found.items()
        ]
        devices = {weight.device.type for weight in self.weights()}
        self.device = min(devices - {"cpu"}, default="cpu")
        self.apply(self.changes)

    def note_call(self, model: Model) -> None:
        """Hear that a model is about to be called."""
        if model.is_evaluating():
            self.is_disturbed = True
        elif not self.trains and model is self.models[0]:
            self._count_step()

    def _count_step(self) -> None:
        self.steps += 1
        if torch.utils.data.get_worker_info():  # a model that prepares the data
            return
        for feed in self._loaders.feeding:
            feed.note_step()
        if self.is_trial and "torch._dynamo.utils" in sys.modules:
            graphs = sys.modules["torch._dynamo.utils"].counters["stats"]["unique_graphs"]
            self.is_disturbed |= graphs != self._graphs
            self._graphs = graphs
        self.end_step()

    def weights(self) -> List[Any]:
        """Return the weights of the models and of the optimisers."""
        found = [weight for model in self.models for weight in model.module.parameters()]
        for optimiser in self._optimisers:
            found += torch_settings.weights_of(optimiser)
        return list({id(weight): weight for weight in found}.values())

    def apply(self, changes: Changes) -> None:
        """Make these changes, and take back all others."""
        self.apply_to_computing(changes)
        for feed in self._loaders.feeding:
            feed.apply(changes)

    def apply_to_computing(self, changes: Changes) -> None:
        """Make these changes, but leave the loaders as they are."""
        self.changes = changes
        if "cudnn_benchmark" in changes and "cudnn_benchmark" not in self._at_start:
            # cuDNN's choices are cached by its TF32 switch too, which means nothing in 16 bits.
            self._switches.apply(dict(changes, other_algorithms=""))
        else:
            self._switches.apply(changes)
        converted = [model.apply(changes) for model in self.models]
        if any(converted):
            self._match_optimisers()
        for optimiser in filter(torch_settings.can_fuse, self._optimisers):
            torch_settings.fuse(optimiser, "fused_optimizer" in changes)

    def _match_optimisers(self) -> None:
        for optimiser in self._optimisers:
            torch_settings.match_state(optimiser)

    def forget(self) -> None:
        """Get ready for the program to start again in this process."""
        self.apply_to_computing(self._at_start)
        self._optimisers.clear()
        self._loaders = Loaders(self)
        if not self._search:
            self._search_again()
        if "torch._dynamo" in sys.modules:  # the script's classes are new ones, for which it compiles again
            torch._dynamo.config.cache_size_limit += 2

    def check(self, changes: Changes, kept: Changes) -> Work:
        """Return how the results with these changes differ from those without any."""
        from .torch_check import check

        return check(self, changes, kept)

    def check_input(self, changes: Changes) -> Reply:
        """Return what these changes do to the batches."""
        return {"batches": self._loaders.check(changes)}

    def restart_input(self) -> Tuple[int, int]:
        """Make the input start cold, as in a new epoch. Return its steps per epoch or 0, and its workers."""
        return self._loaders.restart()

    def wait_for_device(self) -> None:
        """Wait until the device has done all that it was given."""
        if self.device != "cpu":
            getattr(torch, self.device).synchronize()

    def mark_time(self) -> Any:
        """Return a mark of the moment at which the work so far is done. CUDA needs no waiting for that."""
        if self.device != "cuda":
            self.wait_for_device()
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def seconds_between(self, marks: List[Any]) -> List[float]:
        """Return the seconds from each mark to the next."""
        if self.device != "cuda":
            return [later - earlier for earlier, later in zip(marks, marks[1:])]
        self.wait_for_device()
        return [earlier.elapsed_time(later) / 1000 for earlier, later in zip(marks, marks[1:])]

    def describe(self) -> Reply:
        """Return what decides which changes are worth trying, and where they belong in the user's code."""
        distributed = torch.distributed
        is_distributed = distributed.is_available() and distributed.is_initialized()
        on_cuda = self.device == "cuda"
        return {
            "framework": "torch",
            "trainer": places.running_trainer(),
            "device": self.device,
            "card": torch.cuda.get_device_name() if on_cuda else "",
            "capability": torch.cuda.get_device_capability()[0] if on_cuda else 0,
            "processes": distributed.get_world_size() if is_distributed else 1,
            "traits": [name for name, holds in self._traits().items() if holds],
            "stack": [places.place_of(frame) for frame in places.own_frames()],
            "loader": self._loaders.describe(),
            "models": [dict(model.where, is_stock=_is_stock(model)) for model in self.models],
            "places": {
                "backward": [self._backward_at],
                "optimiser": [at for each, at in self._optimisers.items() if torch_settings.can_fuse(each)],
                "empty_cache": self._empties,
            },
        }

    def _traits(self) -> Dict[str, bool]:
        models = self.models
        parts = [part for model in models for part in model.module.modules()]
        cudnn = torch.backends.cudnn
        return {
            "trains": self.trains,
            "float64": any(model.dtype == torch.float64 for model in models),
            "float32": any(model.dtype == torch.float32 for model in models),
            "mixed": self._autocasts,
            "tf32": torch_settings.uses_tf32(),
            "convolutions": any(isinstance(part, torch.nn.modules.conv._ConvNd) for part in parts),
            "channels-first": any(model.layout for model in models),
            "volumes": any(model.layout == torch.channels_last_3d for model in models),
            "autotuned": cudnn.benchmark,
            "deterministic": cudnn.deterministic or torch.are_deterministic_algorithms_enabled(),
            "compiled": self.compiles or any(model.is_compiled for model in models),
            "unfused": any(map(torch_settings.can_fuse, self._optimisers)),
            "varying-shapes": any(model.has_varying_shapes() for model in models),
            "called-again": any(model.calls > self.steps for model in models),
            "frozen-part": len(models) > 1 and not all(model.is_trained for model in models),
            "derivatives": any(model.has_derivatives for model in models),
            "anomaly-detection": torch.is_anomaly_enabled(),
            "empties-cache": len(self._empties) > 1,
        }


def _is_stock(model: Model) -> bool:
    """Tell whether a model is of one of PyTorch's own classes, which `Module.compile` skips."""
    return bool(type(model.module).__module__.startswith("torch.nn."))
