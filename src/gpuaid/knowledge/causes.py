"""The causes: one record each in `data/causes`. docs/tables.md describes the keys."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cache
from typing import Any, Literal, get_args

from gpuaid.knowledge import tables
from gpuaid.model.errors import GpuaidError
from gpuaid.model.frozen import frozen
from gpuaid.model.place import Means, Menu

# In the order in which their faults stop a program, which settles ties between causes.
Family = Literal[
    "hardware", "driver", "access", "packages", "libraries", "build",
    "cluster", "host", "settings", "memory", "cache", "program", "speed",
]  # fmt: skip
FAMILIES: tuple[Family, ...] = get_args(Family)
# How often a cause is the one behind a symptom. One that "rarely" is needs evidence of its own.
FREQUENCIES = ("usually", "often", "sometimes", "rarely")
# The kinds of change that cure a cause. `gpuaid.candidates` works out the changes themselves.
CureKind = Literal["", "install", "compilers", "growth", "fresh-jit-cache"]


@frozen
class Step:
    """A remedy, and the conditions under which it is offered."""

    say: str = ""
    command: Sequence[str] = ()
    code: str = ""
    variable: Sequence[str] = ()  # a name and a value; a name alone removes it
    lasting: bool = False  # `fix` may set that variable for good
    make: Literal["", "growth", "plan"] = ""  # worked out for the frameworks and the card at hand
    decides: bool = False
    on: Literal["", "linux", "windows"] = ""
    frameworks: Sequence[str] = ()
    program: Literal["", "python", "other"] = ""  # only where Python is seen, or only where it is not
    application: str = ""  # in place of the other steps, where this application is seen
    beside: str = ""  # before all other steps, where this message shows which program ran
    # Only in the answer to a log alone, or only where that answer is a guess, which the step then leads.
    only: Literal["", "log", "guess"] = ""
    when: Sequence[str] = ()  # only if the log holds one of these messages
    unless: Sequence[str] = ()
    ask: str = ""  # it needs an administrator: this follows "Could you please"
    # What the user can do there, in place of a step that they cannot take. "hosted" is Colab and Kaggle.
    inside: Literal["", "job", "container", "notebook", "hosted"] = ""
    in_scheduler: Literal["", "avoid-node", "ask-for-gpu"] = ""  # it is reworded for the job's scheduler
    needs: Means = ""  # it is left out where the place lacks this
    menu: Menu = ""  # of a service, whose path takes the place of {menu} in `say`
    without_gpu: bool = False  # it is left out where a service's session shows that it has a GPU
    note: bool = False  # it is no step, but says why a kernel needs a restart after this fault
    not_in_job: bool = False
    by_fix: bool = False  # it has no command, but is what the cause's `cure` does


@frozen
class Cause:
    """What is known of one cause, apart from its messages."""

    id: str
    title: str
    meaning: str
    telling: str  # how it is told from causes that look alike
    family: Family
    parts: Sequence[str]  # the part of a set-up that is at fault, then those that bear on it
    steps: Sequence[Step]
    # Its symptoms under each frequency, and under "causes" the other causes that it explains.
    explains: Mapping[str, Sequence[str]] = field(default_factory=dict)
    decided_by: Literal["check", "run"] = "check"
    cure: CureKind = ""
    try_first: bool = False  # its cure is cheap and harmless, so trying it is the best way to settle a guess

    @property
    def retry(self) -> CureKind:
        """The kind of cure that another run can put to the test, or "" if a check decides this cause."""
        return self.cure if self.decided_by == "run" else ""

    @property
    def touches_versions(self) -> bool:
        """Whether curing it can mean changing a version."""
        return self.family in ("packages", "libraries", "build") or self.cure == "install"

    def frequency(self, symptom: str) -> int | None:
        """Return 0 if it usually is the cause of this symptom, more if less often, and None if never."""
        for position, name in enumerate(FREQUENCIES):
            if symptom in self.explains.get(name, ()):
                return position
        return None


@cache
def causes() -> dict[str, Cause]:
    """Return every cause by its id."""
    return {cause_id: cause(cause_id) for cause_id in cause_ids()}


@cache
def cause_ids() -> list[str]:
    """Return the id of every cause."""
    return [path.removeprefix("causes/") for path in tables.names_in("causes")]


@cache
def cause(cause_id: str) -> Cause:
    """Return the cause with this id, or raise GpuaidError.

    Rules call this as they are imported, so that a wrong id fails at once.
    """
    if cause_id not in cause_ids():
        from difflib import get_close_matches

        close = get_close_matches(cause_id, cause_ids(), cutoff=0.5)
        hint = f"Did you mean {' or '.join(close)}?" if close else "`gpuaid causes` lists them."
        raise GpuaidError(f"there is no cause called {cause_id!r}. {hint}")
    return _parse_cause(cause_id, tables.load(f"causes/{cause_id}"))


def _parse_cause(cause_id: str, row: dict[str, Any]) -> Cause:
    fields = {key: value for key, value in row.items() if key not in ("message", "remedy")}
    for key in ("meaning", "telling"):
        fields[key] = " ".join(row[key].split())
    return Cause(cause_id, steps=[Step(**step) for step in row["remedy"]], **fields)
