"""What `gpuaid tune` sees of a program, and what it measures."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from gpuaid.model.errors import GpuaidError
from gpuaid.model.frozen import frozen

Changes = tuple[str, ...]  # each as `run --speed` takes it, such as "num_workers=8"
Results = Literal["same", "close", "differs"]

# Each change, with its name in an answer.
CHANGES = {
    "num_workers": "more workers",
    "persistent_workers": "persistent workers",
    "pin_memory": "pinned memory",
    "no_anomaly_detection": "no anomaly detection",
    "no_debug_nans": "no check for NaN",
    "no_empty_cache": "no emptying of the cache",
    "jit": "jax.jit",
    "float32": "float32 for float64",
    "tf32": "TF32",
    "bfloat16": "mixed precision, bfloat16",
    "bfloat16_products": "matrix products in bfloat16",
    "float16": "mixed precision, float16",
    "channels_last": "channels-last",
    "fused_optimizer": "a fused optimiser",
    "cudnn_benchmark": "cuDNN's autotuning",
    "compile": "torch.compile",
    "jit_compile": "XLA compilation",
    "steps_per_execution": "several steps at a time",
}
OF_INPUT = ("num_workers", "persistent_workers", "pin_memory")
OF_PRECISION = ("float32", "tf32", "bfloat16_products", "bfloat16", "float16")  # the mildest first
COMPILING = ("compile", "jit", "jit_compile")
AUTOTUNING = "cudnn_benchmark"
NO_GAIN = "no clear gain"  # the usual reason not to keep a change
_NUMBER = r"=[1-9]\d{0,2}"
_VALUES = {"num_workers": _NUMBER, "steps_per_execution": _NUMBER, "compile": "(=reduce-overhead|=dynamic)?"}


def read_changes(text: str) -> Changes:
    """Return the changes that a user has listed with commas, or raise GpuaidError."""
    changes = tuple(word.strip() for word in text.split(",") if word.strip())
    for change in changes:
        name = name_of(change)
        if name not in CHANGES or not re.fullmatch(name + _VALUES.get(name, ""), change):
            known = [f"{each}=N" if _VALUES.get(each) == _NUMBER else each for each in CHANGES]
            raise GpuaidError(f"No such change: {change}. There are {', '.join(known)}.")
    return together((), changes)


def name_of(change: str) -> str:
    """Return a change without its value."""
    return change.partition("=")[0]


def value_of(change: str) -> str:
    """Return a change's value, or ""."""
    return change.partition("=")[2]


def together(kept: Changes, more: Changes) -> Changes:
    """Return both sets of changes in the order of `CHANGES`. The later value of a change wins."""
    by_name = {name_of(change): change for change in (*kept, *more)}
    return tuple(by_name[name] for name in CHANGES if name in by_name)


@frozen
class Line:
    """A line of the user's code."""

    file: str
    line: int


@frozen
class Loader:
    """The data loader that feeds the steps."""

    workers: int = 0
    persistent: bool = False
    pinned: bool = False
    batch_bytes: int = 0
    keeps_samples: bool = False  # its dataset caches them as they are read, and it has no workers
    places: tuple[Line, ...] = ()  # where it is made, and others for the same kind of data


@frozen
class Model:
    """An outermost module of PyTorch's, or the function that makes JAX's steps."""

    name: str = ""
    named_at: Line | None = None  # a line at which the program has that name for it
    called_at: Line | None = None
    is_stock: bool = False  # of one of PyTorch's own classes


@frozen
class Profile:
    """What a program does in its steps."""

    framework: str  # "torch", "jax" or "keras"
    device: str = "cpu"
    card: str = ""
    capability: int = 0  # the first number of the card's compute capability
    processes: int = 1
    trainer: str = ""  # "lightning" or "transformers"
    traits: frozenset[str] = frozenset()  # such as "float64", "convolutions" or "compiled"
    stack: tuple[Line, ...] = ()  # at the end of a step, the innermost first
    loader: Loader | None = None
    models: tuple[Model, ...] = ()
    loss: Model | None = None  # JAX's loss function; the name lists its values that are in float32
    places: Mapping[str, tuple[Line, ...]] = field(default_factory=dict)  # of "backward" and other calls


@frozen
class Ratio:
    """How many times as fast one way is as another, with its 95% interval."""

    value: float
    low: float
    high: float


@frozen
class Speedup:
    """One thing that was tried. It is a single change, unless only several can help."""

    changes: Changes
    on_top_of: Changes = ()
    ratio: Ratio | None = None  # None if it failed
    results: Results | None = None
    kept: bool = False
    why_not: str = ""
    remark: str = ""  # on what it does to the results
    compile_seconds: float = 0.0
    pays_back_after: int = 0  # steps


@frozen
class Edit:
    """Something for the user to change in their code."""

    where: Line | None
    how: str  # such as "in DataLoader(...), set"
    code: tuple[str, ...] = ()


@frozen
class Tuning:
    """All that one `tune` has found."""

    profile: Profile | None = None
    speedups: tuple[Speedup, ...] = ()
    kept: Changes = ()
    ratio: Ratio | None = None  # of the kept changes together
    step_seconds: float = 0.0  # of the unchanged program
    steps_in_all: int = 0  # if it was seen to end
    notes: tuple[str, ...] = ()
    trouble: str = ""  # why nothing was measured
