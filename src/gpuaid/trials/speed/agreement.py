"""Judges whether a change leaves a program's results the same, close to them, or different."""

import math
from collections.abc import Mapping

from gpuaid.model.speed import Results

Differences = Mapping[str, float]  # of the loss, the outputs and the gradients, each as a share of its size

_SAME = 1e-5
# What rounding to 16 bits does to a healthy model stays below these.
_CLOSE = {"loss": 0.03, "outputs": 0.1, "gradients": 0.25, "gradient_size": 0.5}
# Rounding moves the gradients far where it flips ReLUs, or where the loss is near its least. It does no harm
# while another batch moves them about as far. Each share is of the difference between two batches.
_SHARE_OF_BATCHES = {"loss": 0.5, "outputs": 0.25, "gradients": 2.0, "gradient_size": 0.0}
_TIMES_CHANCE = 2.0  # a model that draws random numbers differs from itself
_TIMES_KEPT = 2.0  # a change is not blamed for the rounding of a precision that is already kept

BY_CHANCE = "It draws other random numbers, and differs no more than another seed does."

_BATCHES: dict[str, tuple[Results, str]] = {
    "same": ("same", ""),
    "random": ("close", "Workers draw other random numbers for the augmentations, of the same kind."),
    "reordered": ("close", "The workers share the dataset out anew, so the batches come in another order."),
    "repeated": (
        "differs",
        "Each worker would copy the dataset's own random generator, and repeat the others' augmentations. "
        "Draw from np.random or torch instead, or seed it in worker_init_fn.",
    ),
    "duplicated": (
        "differs",
        "Each worker would yield the whole iterable dataset, so every sample would come several times. "
        "Share it out with torch.utils.data.get_worker_info().",
    ),
    "other": (
        "differs",
        "The workers load other data than the main process, as when they share an open file. "
        "Open it in each worker.",
    ),
    "stale": ("differs", "The program changes its dataset between epochs, which they would not see."),
}


def judge_batches(batches: str) -> tuple[Results, str]:
    """Return the verdict on what a change does to the batches, and a remark."""
    return _BATCHES[batches]


def judge_results(
    change: Differences, chance: Differences, batch: Differences, kept: Differences
) -> tuple[Results, str]:
    """Return the verdict on the differences that a change makes, and a remark with the figures.

    `chance` are those that another seed makes, `batch` those of another batch, and `kept` those that
    the changes kept so far make without this one.
    """
    if not change:
        return "differs", "Its results could not be compared."
    if not all(map(math.isfinite, change.values())):
        return "differs", "It makes the results NaN or infinite."
    if max(change.values()) <= _SAME:
        return "same", ""
    shown = [name for name in ("loss", "gradients") if name in change] or ["outputs"]
    judged = [name for name in change if name != "outputs" or "loss" not in change]
    remark = " and ".join(f"the {name} by {_percent(change[name])}" for name in shown)
    beyond = []
    for name in judged:
        usual = _SHARE_OF_BATCHES[name] * batch.get(name, 0)
        if change[name] > max(_CLOSE[name], usual, _TIMES_KEPT * kept.get(name, 0)):
            beyond.append(name)
    values = "outputs" if "outputs" in change else "gradients"  # many, so steadier than the loss
    is_random = chance.get(values, 0) > _CLOSE["outputs"] / 10
    if is_random and change.get(values, 0) <= _TIMES_CHANCE * chance[values]:
        is_within_chance = not beyond or change[values] > chance[values] / _TIMES_CHANCE
        if is_within_chance:
            return "close", BY_CHANCE
    if beyond:
        return "differs", f"It moves {remark}."
    if change.get("gradients", 0) > _CLOSE["gradients"] and "gradients" in batch:
        remark += f", where another batch moves them by {_percent(batch['gradients'])}"
    return "close", f"It moves {remark}."


def _percent(share: float) -> str:
    if share < 0.0001:
        return "under 0.01%"
    return f"{share:.0%}" if share >= 0.1 else f"{share * 100:.2g}%"
