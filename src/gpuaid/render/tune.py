"""What `gpuaid tune` prints."""

import os
from collections.abc import Sequence

from gpuaid.model.shell import command_line
from gpuaid.model.speed import (
    CHANGES,
    NO_GAIN,
    OF_INPUT,
    OF_PRECISION,
    Changes,
    Edit,
    Line,
    Ratio,
    Speedup,
    Tuning,
    name_of,
    value_of,
)
from gpuaid.render.terminal import Style
from gpuaid.render.text import bold, printable, shorten, table, wrap

_LONGEST_REASON = 150  # characters
_NOTABLE_COMPILE_SECONDS = 1.0


def title_of(changes: Changes) -> str:
    """Return the name of some changes, for a person."""
    titles = []
    for change in changes:
        if name_of(change) == "num_workers":
            titles.append(f"{value_of(change)} workers")
        elif change == "compile=reduce-overhead":
            titles.append("torch.compile, CUDA graphs")
        else:
            titles.append(CHANGES[name_of(change)])
    return " + ".join(titles)


def where_text(line: Line | None) -> str:
    """Return a place as "train.py:31", or "" if it is not known."""
    if not line:
        return ""
    is_below = line.file.startswith(os.path.join(os.getcwd(), ""))
    return f"{os.path.relpath(line.file) if is_below else line.file}:{line.line}"


def describe_speedup(speedup: Speedup) -> str:
    """Return one line on something that was just tried."""
    parts = [_ratio_text(speedup.ratio)] if speedup.ratio else []
    return f"Tried {title_of(speedup.changes)}: {', '.join([*parts, speedup.why_not or 'kept'])}"


def tuning_text(tuning: Tuning, edits: Sequence[Edit], run_command: Sequence[str], style: Style) -> str:
    """Return the whole answer."""
    if tuning.trouble:
        return "\n".join([bold("Nothing was measured", style.colour), "", *wrap(tuning.trouble, style.width)])
    lines = [bold(line, style.colour, "good" if tuning.kept else None) for line in _headline(tuning, style)]
    if tuning.kept:
        rows = [_row(each) for each in tuning.speedups if each.kept]
        lines += ["Each change on top of those above it:" if len(rows) > 1 else "", *table(rows, "  ")]
        lines += ["", "Make these edits:", *_edit_lines(edits, style)]
        shell = command_line(run_command, "windows" if os.name == "nt" else "posix")
        lines += ["Or run it with no edit:", "  " + printable(shell)]
    lines.append("")
    for sentence in [*_remarks(tuning), *_dropped(tuning), *tuning.notes]:
        lines += wrap(sentence, style.width)
    return "\n".join(lines).rstrip()


def _headline(tuning: Tuning, style: Style) -> list[str]:
    assert tuning.profile
    place = tuning.profile.card or f"the {tuning.profile.device.upper()}"
    before = _time_text(tuning.step_seconds)
    if not tuning.kept:
        return wrap(f"No speed-up was found  (a step takes {before} on {place})", style.width)
    ratio = tuning.ratio
    if not ratio:
        return wrap(f"These changes speed it up  (a step takes {before} on {place})", style.width)
    after = _time_text(tuning.step_seconds / ratio.value)
    return wrap(
        f"Its steps can be {_figure(ratio.value)} times as fast  "
        f"({_figure(ratio.low)} to {_figure(ratio.high)}; from {before} to {after} on {place})",
        style.width,
    )


def _row(speedup: Speedup) -> list[str]:
    assert speedup.ratio
    results = f"results {speedup.results}"
    if set(speedup.changes) & set(OF_PRECISION):
        results += "; lower precision"
    return [title_of(speedup.changes), _ratio_text(speedup.ratio), results]


def _edit_lines(edits: Sequence[Edit], style: Style) -> list[str]:
    places = [printable(where_text(edit.where)) or "your code" for edit in edits]
    width = max(map(len, places), default=0)
    lines = []
    for place, edit in zip(places, edits, strict=True):
        lead = f"  {place.ljust(width)}  "
        if edit.how.endswith(", set"):
            lines += wrap(f"{edit.how} {', '.join(edit.code)}", style.width, lead)
            continue
        lines += wrap(edit.how + (":" if edit.code else ""), style.width, lead)
        lines += [" " * (len(lead) + 2) + printable(code) for code in edit.code]
    return lines


def _remarks(tuning: Tuning) -> list[str]:
    """Return what the user must know of the kept changes."""
    kept = [each for each in tuning.speedups if each.kept]
    sentences = [each.remark for each in kept if name_of(each.changes[0]) in OF_INPUT and each.remark]
    lowered = [each for each in kept if set(each.changes) & set(OF_PRECISION)]
    if lowered:
        effect = lowered[-1].remark or "The results stay the same to five digits."
        sentences.append(
            f"This changes the precision. {effect} "
            "That was seen in the first steps only, so compare your final results once."
        )
    for each in kept:
        if each.compile_seconds >= _NOTABLE_COMPILE_SECONDS:
            sentence = (
                f"Compiling took {each.compile_seconds:.0f} s, which {each.pays_back_after:,} steps pay back."
            )
            if 0 < tuning.steps_in_all < each.pays_back_after:
                sentence += f" This command makes only {tuning.steps_in_all:,}, so compile a longer run only."
            sentences.append(sentence)
    if "persistent_workers" in tuning.kept:
        sentences.append("Persistent workers miss any change that you make to the dataset between epochs.")
    if "jit" in tuning.kept:
        sentences.append(
            "jax.jit freezes the globals that the step reads: pass any that change as arguments."
        )
    if "compile=reduce-overhead" in tuning.kept:
        sentences.append(
            "With CUDA graphs, each call overwrites the last one's output: clone any that you keep."
        )
    return sentences


def _dropped(tuning: Tuning) -> list[str]:
    """Return what was tried and not kept."""
    if not tuning.speedups and tuning.notes:
        return ["None of the settings that gpuaid tries is left."]
    if not tuning.speedups:
        return ["Its steps do not wait for a DataLoader, and none of the settings that gpuaid tries is left."]
    kept = set(map(name_of, tuning.kept))
    useless: dict[str, str] = {}
    sentences = []
    for each in tuning.speedups:
        if kept >= set(map(name_of, each.changes)):
            continue
        title = title_of(each.changes)
        if not each.ratio and each.why_not == NO_GAIN:
            useless[title] = f"{title} (it changes nothing here)"
        elif not each.ratio:
            sentences.append(f"Dropped {title}, as it {shorten(each.why_not, _LONGEST_REASON)}")
        elif each.results == "differs" and each.ratio.low > 1:
            sentences.append(
                f"Dropped {title}, though {_figure(each.ratio.value)} times as fast. {each.remark}"
            )
        elif each.ratio.low > 1 and each.why_not != NO_GAIN:
            sentences.append(f"Dropped {title} ({_ratio_text(each.ratio)}): {each.why_not}.")
        elif len(each.changes) == 1 or title_of(each.changes[:1]) not in useless:
            useless[title] = f"{title} ({_figure(each.ratio.value)}x)"
    return [*sentences, f"No clear gain: {'; '.join(useless.values())}."] if useless else sentences


def _figure(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 2 else f"{ratio:.1f}"


def _ratio_text(ratio: Ratio) -> str:
    return f"{_figure(ratio.value)}x ({_figure(ratio.low)} to {_figure(ratio.high)})"


def _time_text(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.2g} ms"
