"""Tries one change after another, each on top of those that have helped, and then measures those together."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from gpuaid.model.speed import (
    AUTOTUNING,
    COMPILING,
    NO_GAIN,
    OF_INPUT,
    OF_PRECISION,
    Changes,
    Ratio,
    Speedup,
    Tuning,
    name_of,
    together,
    value_of,
)
from gpuaid.trials.speed import ideas, ratios
from gpuaid.trials.speed.agreement import BY_CHANCE
from gpuaid.trials.speed.bench import Bench
from gpuaid.trials.speed.ratios import Turn
from gpuaid.trials.speed.subject import Failed, TooSlow

_TOO_SLOW = "took too long; --time allows more"
_KEPT_FOR_THE_END = 0.2  # of the budget, to measure the winners together
_LEAST_FOR_A_TRY = 0.05  # of the budget
_INPUT_BOUND = 0.5  # of the time spent waiting for workers, beyond which faster computing cannot show
_SLOW_START = 0.08  # of an epoch, spent waiting for its first batch
_PLAIN_GAIN = 1.15  # a single change that surely gains more needs no second measurement
_REVEALING_GAIN = 1.15  # after which a gain that was hidden may show
_UPSETTING_GAIN = 2.0  # after which the input may set the pace
_LAST_TURN_SECONDS = 0.5  # for the headline, since the first steps of a turn are a little slower
_OUTSIDE_THE_MODEL = ("fused_optimizer", "no_empty_cache")  # which need no second compilation


def _may_hide_gain(tried: Speedup) -> bool:
    """Tell whether a change was timed, and was dropped only because it showed no gain."""
    return bool(tried.ratio) and tried.why_not == NO_GAIN and tried.results != "differs"


class Search:
    """The search on one program. `begin` hears of each step, and `report` of each thing that was tried."""

    def __init__(
        self, bench: Bench, cores: int, begin: Callable[[Changes], None], report: Callable[[Speedup], None]
    ) -> None:
        self._bench = bench
        self._profile = bench.profile
        self._cores = cores
        self._begin = begin
        self._report = report
        self._has_loader = bool(bench.profile.loader)
        self._kept: Changes = ()
        self._tried: list[Speedup] = []
        self._notes: list[str] = []
        self._ideas: list[str] = []  # for the computing

    def run(self, only: Changes = ()) -> Tuning:
        """Try what the program's steps suggest, or else `only` these changes."""
        self._latest_turn()
        try:
            with self._bench.reserving(_KEPT_FOR_THE_END):
                if only:
                    for change in only:
                        self._try(change)
                else:
                    self._follow_ideas()
        except Failed as error:
            self._note(f"The search was cut short. {error}")
        ratio = self._measure_together()
        # This comes last, since the program has to start again for it.
        if AUTOTUNING in self._ideas and self._needs_new_start(AUTOTUNING):
            with self._bench.reserving(_KEPT_FOR_THE_END):
                tried = self._try(AUTOTUNING)
            if tried and tried.kept:
                ratio = self._measure_together()
        before = self._bench.turns[(), self._has_loader]
        step_seconds = statistics.median(turn.seconds for turn in before)
        notes = tuple(self._notes)
        return Tuning(self._profile, tuple(self._tried), self._kept, ratio, step_seconds, notes=notes)

    def _follow_ideas(self) -> None:
        if ideas.asks_for_full_precision(self._profile):
            self._note("Your program asks for full precision, so that was left alone.")
        if ideas.forbids_autotuning(self._profile):
            self._note("Your program rules out cuDNN's autotuning, so that was left alone.")
        if "batch-callbacks" in self._profile.traits:
            self._note("A callback of yours acts on each batch, so steps_per_execution was left alone.")
        self._tune_input()
        if self._is_input_bound():
            return
        self._ideas = ideas.computing_ideas(self._profile)
        while gain := self._find_next_gain():
            if gain.value > _UPSETTING_GAIN:
                self._tune_input()
        self._tune_input()
        if not self._is_input_bound() and self._compile():
            for change in self._ideas:
                if change in _OUTSIDE_THE_MODEL:
                    self._try(change)
            self._tune_input()

    def _find_next_gain(self) -> Ratio | None:
        """Try changes until one is kept, and return its ratio. Earlier ones may then be worth another try."""
        for change in self._ideas:
            if change in OF_PRECISION and self._rules_out_lowering(change):
                continue
            if change == AUTOTUNING and self._needs_new_start(change):
                continue
            tried = self._try(*self._with_float32(change))
            if tried and tried.kept:
                return tried.ratio
        return None

    def _needs_new_start(self, change: str) -> bool:
        return self._bench.needs_new_start(self._kept, together(self._kept, (change,)))

    def _with_float32(self, change: str) -> Changes:
        """Return a change with the float32 that it needs. On some cards that alone is no faster."""
        is_wide = "float64" in self._profile.traits and "float32" not in self._kept
        return together(("float32",), (change,)) if is_wide and change in OF_PRECISION else (change,)

    def _rules_out_lowering(self, change: str) -> bool:
        """Tell whether a milder lowering of the precision has gone wrong, or a stronger one is kept."""
        rank = OF_PRECISION.index(change)
        milder = [each for each in self._tried if each.changes[-1] in OF_PRECISION[:rank]]
        is_outdone = bool(set(self._kept) & set(OF_PRECISION[rank:]))
        return is_outdone or any(each.results in (None, "differs") for each in milder)

    def _latest_turn(self) -> Turn:
        return self._bench.latest_turns(self._kept, self._has_loader, 1)[0]

    def _count_workers(self) -> int:
        """Return the number of a loader's workers, with the kept changes."""
        assert self._profile.loader
        given = [int(value_of(change)) for change in self._kept if name_of(change) == "num_workers"]
        return max([self._profile.loader.workers, *given])

    def _is_input_bound(self) -> bool:
        turn = self._latest_turn()
        if not turn.workers or turn.waiting_share < _INPUT_BOUND:
            return False
        self._note(
            f"With {self._count_workers()} workers on {self._cores} cores, the steps still wait for their "
            f"input {turn.waiting_share:.0%} of the time, so faster computing would not show. "
            "Prepare the data once in advance, or ask for more cores."
        )
        return True

    def _tune_input(self) -> None:
        loader = self._profile.loader
        if not loader:
            return
        if obstacle := ideas.find_obstacle_to_workers(loader, self._latest_turn()):
            self._note(obstacle)
            return
        while True:
            if not loader.persistent and self._latest_turn().starting_share > _SLOW_START:
                self._try("persistent_workers")
            workers = ideas.more_workers(self._latest_turn(), self._count_workers(), self._cores)
            if not (workers and self._try_workers(workers)):
                break
        turn = self._latest_turn()
        if turn.waiting_share < _INPUT_BOUND and ideas.is_worth_pinning(self._profile, turn):
            self._try("pin_memory")

    def _try_workers(self, workers: int) -> bool:
        """Try more workers. In short epochs they may help only if they need not start anew for each."""
        change = f"num_workers={workers}"
        earlier = [each for each in self._tried if name_of(each.changes[0]) == "num_workers"]
        if any(each.results in (None, "differs") for each in earlier):
            return False
        tried = self._try(change)
        if not tried or tried.why_not != NO_GAIN:
            return bool(tried and tried.kept)
        assert self._profile.loader
        is_persistent = self._profile.loader.persistent or "persistent_workers" in self._kept
        turn = self._bench.latest_turns(together(self._kept, (change,)), True, 1)[0]
        if is_persistent or turn.starting_share < _SLOW_START:
            return False
        tried = self._try(change, "persistent_workers")
        return bool(tried and tried.kept)

    def _compile(self) -> bool:
        """Try torch.compile, and return whether it is kept."""
        for change in ideas.compiling_ideas(self._profile, self._latest_turn().steady_seconds):
            tried = self._try(change)
            if not tried or tried.ratio or tried.why_not == _TOO_SLOW:
                break
        else:
            return False
        if not (tried and tried.ratio) or tried.results == "differs":
            return False
        if hidden := self._find_hidden_gains():
            self._try(*together(hidden, () if tried.kept else tried.changes))
        return change in self._kept

    def _find_hidden_gains(self) -> Changes:
        """Return the changes for faster kernels, which cannot show while launching them sets the pace."""
        lowering: Changes = ()
        layout: Changes = ()
        for each in {each.changes: each for each in self._tried}.values():
            change = each.changes[-1]
            if not _may_hide_gain(each):
                continue
            if change in OF_PRECISION and not self._rules_out_lowering(change):
                lowering = self._with_float32(change)
            elif change == "channels_last" and change not in self._kept:
                layout = (change,)
        # The compiler chooses a layout by itself, so that alone is not worth compiling again.
        return (*lowering, *layout) if lowering else ()

    def _try(self, *changes: str) -> Speedup | None:
        """Try changes on top of those kept, and keep them if they help. Return None if they are not tried."""
        if set(changes) <= set(self._kept) or not self._is_worth_a_try(changes):
            return None
        if self._bench.seconds_left < _LEAST_FOR_A_TRY * self._bench.budget:
            self._note("The time ran out before every change was tried. --time allows more.")
            return None
        self._begin(changes)
        try:
            speedup = self._measure(Speedup(changes, self._kept))
        except TooSlow:
            speedup = Speedup(changes, self._kept, why_not=_TOO_SLOW)
        except Failed as error:
            speedup = Speedup(changes, self._kept, why_not=f"failed: {error}")
        self._report(speedup)
        if speedup.kept:
            speedup = self._supersede(speedup)
            self._kept = together(self._kept, changes)
        self._tried.append(speedup)
        return speedup

    def _is_worth_a_try(self, changes: Changes) -> bool:
        """Tell whether changes are new, or showed no gain while the steps were much slower than now."""
        gain_since = 1.0
        for each in reversed(self._tried):
            if each.changes == changes:
                return _may_hide_gain(each) and gain_since > _REVEALING_GAIN
            if each.kept and each.ratio:
                gain_since *= each.ratio.value
        return True

    def _measure(self, speedup: Speedup) -> Speedup:
        bench = self._bench
        changes = together(self._kept, speedup.changes)
        names = set(map(name_of, speedup.changes))
        cold = self._has_loader and bool(names & set(OF_INPUT))
        if names & set(OF_INPUT) and not cold:
            raise Failed("The program has no DataLoader.")
        if bench.needs_new_start(self._kept, changes):  # take the turns that this start can give
            bench.latest_turns(self._kept, cold)
            bench.latest_turns((), self._has_loader)
        results, remark = bench.check(self._kept, changes)
        if results == "same" and speedup.changes == ("tf32",):  # which changes every product that uses it
            return replace(speedup, results=results, why_not=NO_GAIN)
        if results == "same" and AUTOTUNING in names:  # which also ran on the check's other side
            results = "close"
        earlier = [each for each in self._tried if set(each.changes) & set(speedup.changes) and each.remark]
        if remark == BY_CHANCE and earlier:  # which was checked without dropout
            remark = earlier[-1].remark
        ratio = bench.compare(self._kept, changes, cold)
        speedup = replace(speedup, ratio=ratio, results=results, remark=remark)
        has_a_price = bool(names & {*OF_PRECISION, *COMPILING, "num_workers"})
        if not (ratios.is_worthwhile(ratio) if has_a_price else ratios.is_gain(ratio)):
            return replace(speedup, why_not=NO_GAIN)
        if results == "differs":
            return replace(speedup, why_not="its results differ")
        if names & set(COMPILING) and bench.compile_seconds:
            saved = bench.latest_turns(changes, cold, 1)[0].seconds * (ratio.value - 1)
            steps = math.ceil(bench.compile_seconds / saved)
            speedup = replace(speedup, compile_seconds=bench.compile_seconds, pays_back_after=steps)
        return replace(speedup, kept=True)

    def _supersede(self, speedup: Speedup) -> Speedup:
        """Put a change in the place of a kept one with another value, and return it with the gain of both."""
        for index, earlier in enumerate(self._tried):
            if earlier.kept and set(map(name_of, earlier.changes)) <= set(map(name_of, speedup.changes)):
                assert earlier.ratio and speedup.ratio
                self._tried[index] = replace(earlier, kept=False, why_not=f"{speedup.changes[0]} is faster")
                others = tuple(change for change in speedup.on_top_of if change not in earlier.changes)
                return replace(speedup, on_top_of=others, ratio=ratios.product(earlier.ratio, speedup.ratio))
        return speedup

    def _measure_together(self) -> Ratio | None:
        """Return the ratio of all kept changes to the unchanged program. Without a clear gain, keep none."""
        winners = [each for each in self._tried if each.kept]
        if not winners:
            return None
        alone = winners[0].ratio
        is_warm_only = self._has_loader and not set(map(name_of, self._kept)) & set(OF_INPUT)
        is_plain = alone and alone.low > _PLAIN_GAIN and alone.high / alone.low < 1.5
        if len(winners) == 1 and is_plain and not is_warm_only:
            return alone
        self._begin(self._kept)
        try:
            ratio = self._bench.compare((), self._kept, self._has_loader, _LAST_TURN_SECONDS)
        except Failed as error:
            self._note(f"The changes could not be measured together. {error}")
            return None
        if ratios.is_worthwhile(ratio):
            return ratio
        why = "measured again, the gain was too small to be sure of"
        self._tried = [replace(each, kept=False, why_not=why) if each.kept else each for each in self._tried]
        self._kept = ()
        return None

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)
