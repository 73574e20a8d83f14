"""The changes that are worth trying on a program, by what its steps are seen to do."""

import math
import re

from gpuaid.model.speed import Loader, Profile
from gpuaid.trials.speed.ratios import Turn
from gpuaid.trials.speed.source import find_lines

_VOLTA = 7  # the first cards with tensor cores
_AMPERE = 8  # the first with TF32 and bfloat16
_LAUNCH_BOUND_SECONDS = 0.06  # in a longer step, CUDA graphs save little
_STARVED = 0.08  # of the time
_PLAINLY_STARVED = 0.4
_MOST_WORKERS_FOR_CORES = 16
_MOST_WORKERS = 32
_LEAST_GROWTH = 1.2  # of the number of workers, that is worth a try
_COPIED_BYTES_PER_SECOND = 8e9  # from memory that is not pinned
_WORTH_A_TRY = 0.04  # of a step's time

_LOSES_CACHE = (
    "The dataset keeps the samples that it has read, so later epochs wait less for them than the steps that "
    "were timed. Workers would lose those samples after each epoch, and were not tried. If it can keep only "
    "a small part of the data, or you train for one epoch, `--try num_workers=4` measures them."
)
_STARTS_ANEW = (
    "Each step starts its DataLoader anew, so workers cannot load ahead. If the program calls "
    "next(iter(loader)), make the iterator once or loop over the loader, and tune again."
)

_FULL_PRECISION = re.compile(r"""tf32\s*=\s*False|precision\s*[(=]\s*["'](highest|ieee)|Precision\.HIGHEST""")
_NO_AUTOTUNING = re.compile(r"\bbenchmark\s*=\s*False")


def computing_ideas(profile: Profile) -> list[str]:
    """Return the changes to the computing that are quick to try, in the order in which to try them."""
    traits = profile.traits
    on_gpu = profile.device == "cuda"
    is_torch = profile.framework == "torch"
    is_jax = profile.framework == "jax"
    is_keras = profile.framework == "keras"
    lowers = on_gpu and bool(traits & {"float32", "float64"}) and not asks_for_full_precision(profile)
    mixes = lowers and not traits & {"mixed", "derivatives"}
    worth = {
        "no_anomaly_detection": "anomaly-detection" in traits,
        "no_debug_nans": "debug-nans" in traits,
        "no_empty_cache": on_gpu and "empties-cache" in traits,
        "jit": is_jax and "compiled" not in traits,
        "float32": "float64" in traits,
        "tf32": is_torch and lowers and profile.capability >= _AMPERE and not traits & {"tf32", "mixed"},
        "bfloat16": mixes and profile.capability >= _AMPERE and (not is_jax or bool(profile.loss)),
        "bfloat16_products": mixes and profile.capability >= _AMPERE and is_jax,
        "float16": mixes and profile.capability == _VOLTA and not is_jax,
        "channels_last": on_gpu and {"convolutions", "channels-first"} <= traits,
        "fused_optimizer": "unfused" in traits,
        "cudnn_benchmark": on_gpu and _can_autotune(profile) and not forbids_autotuning(profile),
        "jit_compile": is_keras and "compiled" not in traits,
        "steps_per_execution=16": is_keras and not traits & {"several-steps", "batch-callbacks"},
    }
    return [change for change, is_worth_it in worth.items() if is_worth_it]


def _can_autotune(profile: Profile) -> bool:
    return "convolutions" in profile.traits and not profile.traits & {"autotuned", "varying-shapes"}


def asks_for_full_precision(profile: Profile) -> bool:
    """Tell whether the program asks for full precision, as by turning TF32 off."""
    return "tf32" not in profile.traits and bool(find_lines(profile, _FULL_PRECISION))


def forbids_autotuning(profile: Profile) -> bool:
    """Tell whether the program has turned cuDNN's autotuning off, or asks for repeatable results."""
    if not _can_autotune(profile):
        return False
    return "deterministic" in profile.traits or bool(find_lines(profile, _NO_AUTOTUNING))


def compiling_ideas(profile: Profile, step_seconds: float) -> list[str]:
    """Return the ways to call torch.compile. A later one is for when the one before it fails."""
    traits = profile.traits
    if profile.framework != "torch" or profile.device != "cuda" or profile.capability < _VOLTA:
        return []
    if not profile.models or traits & {"compiled", "derivatives"}:
        return []
    if "varying-shapes" in traits:
        return ["compile=dynamic"]
    # A CUDA graph writes each call's output over that of the last.
    if step_seconds < _LAUNCH_BOUND_SECONDS and not traits & {"called-again", "frozen-part"}:
        return ["compile=reduce-overhead", "compile"]
    return ["compile"]


def find_obstacle_to_workers(loader: Loader, turn: Turn) -> str:
    """Return why workers cannot help steps that wait for their input, or "" if nothing stands in the way."""
    if turn.waiting_share < _STARVED:
        return ""
    if turn.epoch == 1:
        return _STARTS_ANEW
    return _LOSES_CACHE if loader.keeps_samples else ""


def more_workers(turn: Turn, workers: int, cores: int) -> int:
    """Return the number of workers to try after a cold turn with `workers`, or 0 if more would not help."""
    share = min(turn.waiting_share, 0.97)
    if share < _STARVED:
        return 0
    needed = workers / (1 - share) if workers else share / (1 - share)
    for_cores = min(cores - 1, _MOST_WORKERS_FOR_CORES) if cores > 4 else max(cores, 2)
    has_room = _LEAST_GROWTH * workers <= for_cores
    if has_room and cores > 4:
        return min(max(math.ceil(4 * needed), 4), for_cores)  # the steps may yet get faster
    is_computing = turn.busy_cores > 0.6 * min(max(workers, 1), cores)
    is_in_doubt = workers >= for_cores > 4 and share < _PLAINLY_STARVED  # new workers are slow at first
    if is_computing or is_in_doubt or needed <= for_cores:
        return for_cores if has_room else 0
    # The workers wait for a disk or a network, so there can be more of them than cores.
    most = min(max(4 * cores, 8), _MOST_WORKERS)
    wanted = min(math.ceil(1.25 * needed), most)
    return wanted if wanted >= _LEAST_GROWTH * workers else 0


def is_worth_pinning(profile: Profile, turn: Turn) -> bool:
    """Tell whether receiving a batch and copying it to the GPU take a noticeable part of a step."""
    loader = profile.loader
    if not loader or loader.pinned or profile.device != "cuda" or not turn.workers:
        return False
    # Pinning makes the copy faster, and its thread takes over the receiving.
    seconds = loader.batch_bytes / _COPIED_BYTES_PER_SECOND + turn.handover_seconds
    return seconds > _WORTH_A_TRY * turn.seconds
