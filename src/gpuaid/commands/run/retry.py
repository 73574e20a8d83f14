"""`run --retry`: sheltered trials look for a safe change, so that no failed try can overwrite a file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuaid.candidates import with_variables
from gpuaid.collect.recording.readings import SAME_FREE_BYTES, Cards
from gpuaid.diagnose.case import Case
from gpuaid.diagnose.engine import diagnose
from gpuaid.diagnose.late_errors import is_reported_late
from gpuaid.guest.startup import growth
from gpuaid.launch.messages import Voice
from gpuaid.launch.process.replay import Replay
from gpuaid.model.errors import GpuaidError
from gpuaid.model.facts import Facts
from gpuaid.model.frozen import frozen
from gpuaid.model.run import Rerun, RunRecord
from gpuaid.trials import attempts, sizes, true_line
from gpuaid.trials.program import require_triable
from gpuaid.trials.runner import MARGIN_SECONDS, Runner, Variant
from gpuaid.trials.series import describe_trial
from gpuaid.trials.shelter import plan_protection, recover


@frozen
class Retry:
    """The trials that were made, and the variables of the real run that is to follow, if any is."""

    tried: tuple[Rerun, ...] = ()
    environ: Mapping[str, str] | None = None


def learn_by_trial(
    command: Sequence[str],
    environ: Mapping[str, str],
    facts: Facts,
    cards: Cards,
    replay: Replay | None,
    folder: str,
    voice: Voice,
) -> RunRecord | None:
    """Confirm a size, or find the true line of an error, and return the record with that. Else return None.

    No real run follows: a batch size and a faulty line are for the user to change.
    """
    first = facts.run
    assert first
    diagnosis = diagnose(facts)

    def make_runner() -> Runner:
        cards.settle(first.before)
        return _make_runner(command, environ, cards, replay, folder, voice)

    if diagnosis.findings and diagnosis.findings[0].advised_size:
        return sizes.confirm_size(first, make_runner, voice.say)
    if diagnosis.findings and is_reported_late(Case(facts, list)):
        return true_line.find_true_line(first, make_runner(), voice.say)
    return None


def find_retry(
    command: Sequence[str],
    environ: Mapping[str, str],
    facts: Facts,
    cards: Cards,
    replay: Replay | None,
    folder: str,
    voice: Voice,
) -> Retry:
    """Try one safe change at a time on a program that has failed. Raise GpuaidError if no trial is safe."""
    first = facts.run
    assert first
    candidates = list(attempts.safe_candidates(diagnose(facts), facts, environ))
    if not candidates:
        voice.say("No safe change is worth another run.")
        return Retry()
    runner = _make_runner(command, environ, cards, replay, folder, voice)

    voice.say("It failed. Trying it once more unchanged, with your files protected.")
    cards.settle(first.before)
    runner.needs_gpu = bool(cards.visible()) or bool(first.on_cpu)
    control = runner.run(Variant(), limit=2 * first.seconds + MARGIN_SECONDS)
    if not control.failure:
        voice.say("It did not fail this time, so it is flaky. Running it again as it is.")
        return Retry((), environ)
    voice.say(f"It failed again: {control.failure.text}")

    tried: list[Rerun] = []
    for candidate in candidates:
        label = attempts.describe(candidate)
        variables = candidate.trial_variables(folder)
        switches = {growth.FORCE: "1"} if candidate.kind == "growth" else {}
        voice.say(f"Trying it {label}.")
        run = runner.run(Variant({**variables, **switches}), control.failure)
        trial = runner.judge(run, control.failure, label)
        record = run.facts.run
        assert record
        rerun = Rerun(candidate.cause, label, variables, record.exit_status or 0, trial.verdict == "passed")
        tried.append(replace(rerun, same_conditions=_had_same_memory_free(first, record)))
        if rerun.passed:
            voice.say(
                f"That trial {describe_trial(trial)} Running it again {label}, and keeping what it writes."
            )
            return Retry(tuple(tried), with_variables(environ, variables) | switches)
    voice.say("No change helped. Your files are as the first run left them.")
    return Retry(tuple(tried))


def _make_runner(
    command: Sequence[str],
    environ: Mapping[str, str],
    cards: Cards,
    replay: Replay | None,
    folder: str,
    voice: Voice,
) -> Runner:
    """Return the runner of the trials. Nobody is asked under `run`, so no file may be at risk."""
    if replay and not replay.is_complete:
        raise GpuaidError("There was no room on the disk to keep its input.")
    require_triable(command, environ)
    for sentence in recover():
        voice.say(sentence)
    protection = plan_protection(command, environ, os.getcwd())
    if protection.at_risk:
        raise GpuaidError(
            f"A trial could overwrite {'; '.join(protection.at_risk)}. `gpuaid fix -- COMMAND` can ask you."
        )
    return Runner(command, environ, protection, folder, cards, voice.say, replay)


def _had_same_memory_free(one: RunRecord, other: RunRecord) -> bool:
    pairs = zip(one.before, other.before, strict=False)
    return all(abs(then.free - now.free) < SAME_FREE_BYTES for then, now in pairs)
