"""Fits a whole answer to a notebook: cells in place of commands, restarts, and a service's menus.

Rules and records word each step once, for a terminal. This is the only module that knows what becomes of it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuaid.diagnose.case import Case
from gpuaid.diagnose.remedies.cell import command_cell, variable_cell
from gpuaid.diagnose.remedies.steps import step_remedies, steps_inside
from gpuaid.knowledge.causes import Cause, Step, cause
from gpuaid.model.findings import Diagnosis, Finding, Note
from gpuaid.model.place import is_hosted, menu_path, offers, restart_step
from gpuaid.model.remedy import SHELL_REMARKS, Change, Remedy

Command = tuple[str, ...]

# The loader and Python read these as the process starts, which is before any cell.
_READ_AT_START = r"(?:LD|DYLD)_[A-Z_]+|PYTHON[A-Z]+"
_A_VARIABLE = r"\bvariables? [A-Z]{2}|\bPATH\b|(?<![-\w])[A-Z]+(?:_[A-Z]+)+\b"
_CHANGE_OF_PACKAGES = (
    r"(?i)\b(?:(?:re|un)?install|update|upgrade|replace|compile it|build it|older release)\b"
)
_BEFORE_THE_START = r"(?:[.,] [Bb]efore the program starts)$"
_KERNEL_SPEC = 'under "env" in the kernel\'s file kernel.json (`!jupyter kernelspec list` shows its folder)'
_NEW_KERNEL = "shut the kernel down and start it anew, since a restart does not read that file again"
_SIGNS_OF_A_GPU = ("gpu-listed", "gpu-in-use", "listed-gpu", "numa")  # ids of messages
# How a command that a sentence names is written in a cell.
_IN_SENTENCES = (
    (r"`gpuaid (?=check|fix|undo|ps|free|plan|causes|explain|watch)", "`%gpuaid "),
    (r"`(?:python -m )?pip ", "`%pip "),
    (r'`python -c "([^"`]+)"`', r"`\1`"),
    (r"`(?=(?:nvidia-smi|nvcc|which|df|quota|ip|git|clinfo|vulkaninfo|rocminfo|amd-smi|rocm-smi)[ `])", "`!"),
    (r"^Check the machine where it failed", "Check this kernel"),
    (r",? (?:in the same environment|with the same environment active)\b", ""),
    (r"\bin the same shell, job or container\b", "from this kernel"),
    (r"`gpuaid run` makes the cache", "the variable CUDA_CACHE_MAXSIZE=4294967296 makes the cache"),
    (r"\bActivate the right environment\b", "Choose the right kernel"),
)


def fit_to_notebook(diagnosis: Diagnosis, case: Case) -> Diagnosis:
    """Return the answer with only such steps as the user of this case's notebook can take."""
    findings = tuple(_fit_finding(finding, case) for finding in diagnosis.findings)
    notes = [replace(note, summary=_reword(note.summary)) for note in diagnosis.notes]
    if findings:
        notes = [*_notes_on_kernel(findings[0], case), *notes]
    errors = tuple(replace(error, hint=_reword(error.hint)) for error in diagnosis.unexplained)
    ending = diagnosis.ending
    if ending:
        ending = replace(ending, remedies=_fit_remedies(ending.remedies, case))
    return replace(diagnosis, findings=findings, notes=tuple(notes), unexplained=errors, ending=ending)


def _fit_finding(finding: Finding, case: Case) -> Finding:
    record = cause(finding.cause)
    remedies = list(finding.remedies)
    if is_hosted(case.place):
        if record.family in ("driver", "hardware"):  # Both are the service's, whatever a rule advises.
            remedies = [remedy for remedy in remedies if remedy.changes or remedy.runs("gpuaid", "check")]
        remedies = _add_steps_of_service(remedies, record, case)
    remedies += _word_steps(steps_inside(record, "notebook", case), case)
    evidence = tuple(replace(item, meaning=_reword(item.meaning)) for item in finding.evidence)
    return replace(finding, evidence=evidence, remedies=_fit_remedies(remedies, case, record))


def _add_steps_of_service(remedies: Sequence[Remedy], record: Cause, case: Case) -> list[Remedy]:
    """Return the remedies with the record's steps for Colab and Kaggle.

    Choosing a GPU costs nothing, and comes first. The others wait for what decides, and for an exact cure.
    """
    steps = steps_inside(record, "hosted", case)
    may_lack_gpu = not (case.facts.machine and case.facts.machine.gpus)
    if not may_lack_gpu or _log_shows_gpu(case):
        steps = [step for step in steps if not step.without_gpu]
    leading = [step for step in steps if (may_lack_gpu if step.menu == "choose-gpu" else record.try_first)]
    following = [step for step in steps if step not in leading]
    sooner = [remedy for remedy in remedies if remedy.decides or _is_exact(remedy)]
    later = [remedy for remedy in remedies if remedy not in sooner]
    if record.try_first:
        sooner, later = list(remedies), []
    return [*_word_steps(leading, case), *sooner, *_word_steps(following, case), *later]


def _log_shows_gpu(case: Case) -> bool:
    return any(item.message.id in _SIGNS_OF_A_GPU and not item.over for item in case.story.everything)


def _is_exact(remedy: Remedy) -> bool:
    return remedy.runs("python", "-m", "pip", "install") or bool(remedy.changes and remedy.runs("gpuaid"))


def _word_steps(steps: Sequence[Step], case: Case) -> Iterator[Remedy]:
    for step in steps:
        if not step.note:
            say = step.say.replace("{menu}", menu_path(case.place, step.menu))
            yield from step_remedies(replace(step, say=say), case.shell, case.frameworks)


def _notes_on_kernel(finding: Finding, case: Case) -> Iterator[Note]:
    """Yield why the kernel needs a restart, whichever step is taken."""
    restart = restart_step(case.place)
    is_said = bool(finding.remedies) and restart in finding.remedies[0].summary
    for step in steps_inside(cause(finding.cause), "notebook", case):
        if step.note and case.ran_in_kernel:
            yield Note(f"{step.say} So {restart} before you try again.", "detail" if is_said else "advice")


def _fit_remedies(remedies: Sequence[Remedy], case: Case, record: Cause | None = None) -> tuple[Remedy, ...]:
    fitted: dict[object, Remedy] = {}
    for remedy in remedies:
        is_other_shell = remedy.same_step and remedy.setting
        if not is_other_shell and (step := _fit_remedy(remedy, case, record)):
            fitted.setdefault((step.paste or step.summary, step.changes), step)
    return tuple(fitted.values())


def _fit_remedy(remedy: Remedy, case: Case, record: Cause | None) -> Remedy | None:
    """Return the step as it is taken in the notebook, or None if it cannot be taken there."""
    if not offers(case.place, remedy.needs):
        return None
    if is_hosted(case.place) and (remedy.ask or remedy.runs_as_root):
        return None
    if remedy.is_request:
        return remedy
    remedy = replace(remedy, summary=_reword(remedy.summary))
    if remedy.setting:
        return _fit_setting(remedy, remedy.setting, case)
    if remedy.runs_as_root:
        return _leave_to_terminal(remedy)
    if remedy.runs("gpuaid", "run"):
        if not (remedy.decides or remedy.confirms):
            return None
        remedy = _look_instead_of_running(remedy, record)
    if remedy.command:
        return _fit_command(remedy, case)
    return _fit_prose(remedy, case, record)


def _fit_setting(remedy: Remedy, setting: Change, case: Case) -> Remedy | None:
    """Return the cell that sets or removes a variable, or else where it must be set."""
    summary = remedy.summary
    for remark in SHELL_REMARKS.values():
        summary = summary.removesuffix(remark)
    summary = re.sub(_BEFORE_THE_START, "", summary)
    if not case.ran_in_kernel:
        summary += ". Run this before the cell that starts the program"
    elif not re.fullmatch(_READ_AT_START, setting.name):
        summary += f". To do so, {restart_step(case.place)}, and run this before any other cell"
    elif is_hosted(case.place):
        return None
    else:
        entry = f'"{setting.name}": {_json_string(setting.value)}'
        summary += (
            f". {setting.name} is read as the kernel starts, so no cell can change it. "
            f"Put {entry} {_KERNEL_SPEC}. Then {_NEW_KERNEL}."
        )
        return replace(remedy, summary=summary, command=(), paste="")
    value = None if setting.kind == "unset-variable" else setting.value
    return replace(remedy, summary=summary, command=(), paste=variable_cell(setting.name, value))


def _json_string(text: str) -> str:
    """Return a value for a kernel's spec, in which $NAME would stand for a variable."""
    return json.dumps(text.replace("$", "$$"))


def _leave_to_terminal(remedy: Remedy) -> Remedy:
    """Return a step for root in words. In a cell, sudo would wait for a password that cannot be typed."""
    summary = (
        f"{remedy.summary}: `{remedy.paste}`. No cell can run that. It takes an administrator, "
        "in a terminal of the machine on which Jupyter runs."
    )
    return replace(remedy, summary=summary, command=(), paste="")


def _look_instead_of_running(remedy: Remedy, record: Cause | None) -> Remedy:
    """Return what settles a guess in a kernel, which is running already."""
    summary = "See whether this kernel gets the GPU"
    command = ("gpuaid", "check")
    if record and record.family == "memory":
        summary = "See which notebooks and programs hold the GPU's memory"
        command = ("gpuaid", "ps")
    return replace(remedy, summary=summary, command=command)


def _fit_command(remedy: Remedy, case: Case) -> Remedy | None:
    """Return the step with its command as a magic, and with the restart that must follow."""
    if is_hosted(case.place) and (remedy.runs("conda") or remedy.runs("gpuaid", "plan")):
        return None  # The services have one Python, and no conda.
    if remedy.runs("srun"):
        return Remedy("Start Jupyter in a job that has a GPU (for Slurm, --gres=gpu:1).")
    command = _as_magic(remedy.command)
    summary = remedy.summary
    if command[-1] == ".":
        summary += ". `%cd` goes to a folder"
    if remedy.runs("gpuaid", "plan") and "--env" not in command:
        command = (*command, "--kernel")
        summary += ". The plan adds a kernel, which you then choose for the notebook"
    if remedy.runs("gpuaid") and not case.facts.asked_from:
        is_for_last_failure = remedy.runs("gpuaid", "fix") and "--" not in command
        when = ", before the cell that fails" if is_for_last_failure and case.ran_in_kernel else ""
        summary += f". It needs `%load_ext gpuaid`{when}"
    is_change = "install" in command[1:3] or remedy.runs("gpuaid", "fix") or remedy.changes
    if is_change and case.ran_in_kernel:
        summary += f". Afterwards, {restart_step(case.place)}"
    return replace(remedy, summary=summary, command=command, paste=command_cell(command))


def _as_magic(command: Command) -> Command:
    """Return a command with the first word that it has in a cell. A magic acts on its own kernel."""
    program, *arguments = command
    if arguments[:2] == ["-m", "pip"]:
        return ("%pip", *arguments[2:])
    if program == "conda":
        return ("%conda", *_without_option(arguments, "--prefix"))
    if program == "gpuaid":
        return ("%gpuaid", *_without_option(arguments, "--python"))
    return (f"!{program}", *arguments)


def _without_option(arguments: list[str], option: str) -> list[str]:
    if option not in arguments:
        return arguments
    index = arguments.index(option)
    return arguments[:index] + arguments[index + 2 :]


def _fit_prose(remedy: Remedy, case: Case, record: Cause | None) -> Remedy:
    """Return a step in words or code, with what a kernel needs before its variables or packages count."""
    text = remedy.summary
    restart = restart_step(case.place)
    is_said = "estart the" in text or "a fresh machine" in text
    if remedy.ask or remedy.decides or is_said or not case.ran_in_kernel:
        return remedy
    if remedy.paste:
        if remedy.paste.startswith("import os\n"):
            text += f". To do so, {restart}, and run this before any other cell"
    elif at_start := re.search(rf"\b(?:{_READ_AT_START})\b", text):
        text += f" No cell can change {at_start[0]} for its own kernel."
        if not is_hosted(case.place):
            text += f" It goes {_KERNEL_SPEC}. Then {_NEW_KERNEL}."
    elif re.search(_A_VARIABLE, text):
        text += f" After a change to a variable, {restart}. A cell sets one in os.environ, before any import."
    elif record and record.touches_versions and re.search(_CHANGE_OF_PACKAGES, text):
        text += f" After a change to the packages, {restart}."
    return replace(remedy, summary=text)


def _reword(text: str) -> str:
    for pattern, replacement in _IN_SENTENCES:
        text = re.sub(pattern, replacement, text)
    return text
