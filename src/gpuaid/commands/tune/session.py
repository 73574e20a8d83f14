"""One `gpuaid tune`: ask, run the program with one change after another, and return what helped."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace

from gpuaid.collect.machine.cgroup import read_cpu_limit
from gpuaid.commands.fix.program.request import TrialDialog
from gpuaid.commands.fix.program.wording import protection_points, question
from gpuaid.model.frozen import frozen
from gpuaid.model.shell import command_line
from gpuaid.model.speed import Changes, Tuning
from gpuaid.render.text import shorten
from gpuaid.render.tune import describe_speedup, title_of
from gpuaid.trials.program import require_triable
from gpuaid.trials.scratch import scratch_folder
from gpuaid.trials.series import duration_text
from gpuaid.trials.shelter import plan_protection, recover
from gpuaid.trials.speed.bench import BeganToTrain, Bench
from gpuaid.trials.speed.search import Search
from gpuaid.trials.speed.subject import Failed, Subject, TooShort, TooSlow

_LONGEST_COMMAND = 60  # characters
_WHAT_A_STEP_IS = (
    "A step is an optimiser's step or a model's repeated call in PyTorch, "
    "a gradient or a compiled function in JAX, or a batch of `fit` in Keras 2.10 or later."
)


@frozen
class Request:
    """A program to speed up, which is started in the current folder."""

    command: tuple[str, ...]
    environ: Mapping[str, str]
    seconds: float = 300.0
    only: Changes = ()  # to try, in place of those that its steps suggest


def tune_program(request: Request, dialog: TrialDialog) -> Tuning:
    """Return the changes that make the program faster. Its files stay as they are, whatever happens."""
    require_triable(request.command, request.environ, "tune")
    for sentence in recover():
        dialog.say(sentence)
    protection = plan_protection(request.command, request.environ, os.getcwd())
    command = shorten(command_line(request.command, "posix"), _LONGEST_COMMAND)
    plan = (
        f"It runs for {duration_text(request.seconds)} at most, with and without each change in turns. "
        "If it ends sooner, it is started again. Your code is not edited."
    )
    dialog.show(
        f"To find what speeds it up, gpuaid will run `{command}`.", [plan, *protection_points(protection)]
    )
    if not dialog.allow_trials(question(protection), risks_files=bool(protection.at_risk)):
        return Tuning(trouble="The program was not run.")
    with scratch_folder() as folder:
        subject = Subject(request.command, request.environ, protection, folder, dialog.say)
        with contextlib.closing(subject):
            tuning = _search(request, Bench(subject, request.seconds), dialog)
    return replace(tuning, steps_in_all=subject.steps_in_all)


def _search(request: Request, bench: Bench, dialog: TrialDialog) -> Tuning:
    dialog.begin("running your program as it is")
    try:
        profile = bench.start()
        if profile.processes > 1:
            return Tuning(
                trouble=f"Its {profile.processes} processes wait for each other, so a change to one would "
                "not show. Tune it with one process, and make the same edits for all."
            )
        search = Search(
            bench,
            _count_cores(),
            begin=lambda changes: dialog.begin(f"measuring {title_of(changes)}"),
            report=lambda speedup: dialog.report(describe_speedup(speedup)),
        )
        return search.run(request.only)
    except BeganToTrain:
        dialog.report("It has begun to train, so its training steps are tuned instead.")
        return _search(request, bench, dialog)
    except Failed as error:
        return Tuning(trouble=_explain(error, bench.subject.has_made_steps))


def _explain(error: Failed, has_made_steps: bool) -> str:
    """Return why the unchanged program could not be measured."""
    if isinstance(error, TooSlow):
        how_many = "too few steps" if has_made_steps else "no step"
        return f"It made {how_many} in the time allowed. --time allows more. {_WHAT_A_STEP_IS}"
    if isinstance(error, TooShort) and has_made_steps:
        return "It ends after a few steps, which is too soon to time them. Let it make 20 or more."
    if isinstance(error, TooShort):
        return f"It ran to its end, and gpuaid saw no step in it. {_WHAT_A_STEP_IS}"
    if str(error).startswith("No speed-up"):
        return str(error)
    return f"It fails as it is, with {error}. `gpuaid fix` with the same command looks for a cure."


def _count_cores() -> int:
    """Return the number of cores that the program may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, round(read_cpu_limit(os.getpid()) or cores)), 1)
