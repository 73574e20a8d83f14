"""Keeps the user's program running under shelter for as long as there are orders for its steps."""

import contextlib
import getpass
import itertools
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuaid.guest import startup, tune
from gpuaid.guest.startup import presence
from gpuaid.guest.tune import repeat, turns
from gpuaid.launch.process.program import Launch
from gpuaid.model.errors import GpuaidError
from gpuaid.model.speed import Changes
from gpuaid.system.files import read_text
from gpuaid.trials.failures import find_failure
from gpuaid.trials.program import CapturedProgram, Printout
from gpuaid.trials.reports import Pythons
from gpuaid.trials.search_path import with_folders
from gpuaid.trials.shelter import Protection, sheltered

_POLL_SECONDS = 0.004
_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_PLAIN_OPTIONS = ("-u", "-B", "-s", "-O")
_COMPILER_CACHE = "TORCHINDUCTOR_CACHE_DIR"


class Failed(Exception):
    """The program could not carry out an order. The message says what happened."""


class TooSlow(Failed):
    """The order's time ran out."""


class TooShort(Failed):
    """The program ends well, but before it has made the steps that the order needs."""


class Subject:
    """One program, which is started again whenever it has ended. `folder` is a scratch folder."""

    def __init__(
        self,
        command: Sequence[str],
        environ: Mapping[str, str],
        protection: Protection,
        folder: str,
        say: Callable[[str], None],
    ) -> None:
        self.starts = 0
        self.steps_in_all = 0  # if it has been seen to end
        self.has_made_steps = False
        self._command = command
        self._protection = protection
        self._folder = folder
        self._say = say
        self._cache = _compiler_cache(environ, folder)
        self._environ = {**environ, _COMPILER_CACHE: self._cache}
        self._repeats = True
        self._stack = contextlib.ExitStack()
        self._program: CapturedProgram | None = None
        self._started_with: Changes = ()

    def ask(self, order: Mapping[str, Any], start_with: Changes, seconds: float) -> dict[str, Any]:
        """Return the reply to an order, or raise Failed. `start_with` holds from the start."""
        ends_at = time.monotonic() + seconds
        if start_with != self._started_with:
            self.close()
        while True:
            is_fresh = not self._program
            if is_fresh:
                self._start(start_with)
            reply = self._exchange(order, ends_at)
            if reply is None:
                self._examine_end(is_fresh)
            elif "error" in reply:
                if "CUDA" in reply["error"]:  # nothing works in that process any more
                    self.close()
                trace(reply)
                error = reply["error"].strip().partition("\n")[0]
                if order["do"] == "describe":  # which changes nothing, so the program is not at fault
                    raise Failed(f"No speed-up can be tried, as gpuaid failed to follow the steps ({error}).")
                raise Failed(error)
            else:
                seconds_taken = round(seconds - (ends_at - time.monotonic()), 2)
                trace({**order, "start": self.starts, "took": seconds_taken, **reply})
                return reply

    def cpu_seconds(self) -> float:
        """Return the processor time that the program has used since its start."""
        return self._program.cpu_seconds() if self._program else 0.0

    def close(self) -> None:
        """End the program, and put back the files that it has changed."""
        if not self._program:
            return
        self._program = None
        self._stack.close()
        self.steps_in_all = self.steps_in_all or int(read_text(self._run, turns.STEPS) or 0)
        for note in self._shelter.notes:
            self._say(note)

    def _start(self, changes: Changes) -> None:
        self.starts += 1
        self._started_with = changes
        self._numbers = itertools.count(1)
        self._run = os.path.join(self._folder, f"run-{self.starts}")
        os.mkdir(self._run)
        command = _repeated(self._command) if self._repeats else self._command
        command, environ = with_folders(command, self._environ, [startup.search_path("")], self._run, False)
        environ |= {
            "PYTHONUNBUFFERED": "1",
            presence.FOLDER: self._run,
            presence.TRIAL: os.path.join(self._folder, "compiled"),
            tune.FOLDER: self._run,
            tune.CHANGES: ",".join(changes),
        }
        self._printout = Printout()
        self._pythons = Pythons(self._run)
        with contextlib.ExitStack() as stack:
            passing = [self._folder, self._cache]
            self._shelter = stack.enter_context(sheltered(self._protection, command, environ, passing))
            launch = Launch(
                self._shelter.command, self._shelter.environ, self._run, self._folder, self._listen, None
            )
            program = CapturedProgram(launch)
            program.start()
            stack.callback(program.wait)
            stack.callback(program.close)
            self._program, self._stack = program, stack.pop_all()

    def _listen(self, stream: int, data: bytes) -> None:
        self._printout.add(data)

    def _exchange(self, order: Mapping[str, Any], ends_at: float) -> dict[str, Any] | None:
        """Give an order, and return its reply, or None if the program has ended first."""
        assert self._program
        stem = Path(self._run, str(next(self._numbers)))
        stem.write_text(json.dumps(order))
        stem.rename(stem.with_suffix(turns.ORDER))
        path = stem.with_suffix(turns.REPLY)
        has_ended = False
        while not path.exists():
            if has_ended:
                return None
            if time.monotonic() > ends_at:
                self.has_made_steps |= any(Path(self._run).glob(f"{turns.CLAIM}*"))
                self.close()
                raise TooSlow("It took too long.")
            has_ended = self._program.has_ended_within(_POLL_SECONDS, self._pythons)
        self.has_made_steps = True
        reply: dict[str, Any] = json.loads(path.read_text())
        return reply

    def _examine_end(self, was_fresh: bool) -> None:
        """Tidy up after the program's end, and raise Failed unless another start may do better."""
        assert self._program
        processes = self._pythons.read()
        self._program.close()
        status = self._program.wait()
        tail = self._printout.tail()
        was_repeated = os.path.exists(os.path.join(self._run, turns.STEPS))
        self.has_made_steps |= any(Path(self._run).glob(f"{turns.CLAIM}*"))
        self.close()
        failure = find_failure(status, tail, processes, None)
        trace({"status": status, "output": tail})
        if not failure:
            if was_fresh:
                refusal = re.search("gpuaid: no (speed-up can be applied.*)", tail)
                raise Failed(f"No {refusal[1]}") if refusal else TooShort("The program ends too soon.")
        elif self._shelter.hindrance and self._protection.overlaid:
            self._protection = self._protection.without_overlay()
        elif self._shelter.hindrance:
            raise GpuaidError(
                f"The program cannot be tried with your files protected. {self._shelter.hindrance}"
            )
        elif was_repeated:  # it may not bear a second start in one Python
            self._repeats = False
        else:
            place = failure.own_place
            where = f" ({os.path.basename(place.file)}:{place.line})" if place else ""
            raise Failed(failure.text + where)


def trace(event: Mapping[str, Any]) -> None:
    """Print an order with its reply, or the program's end, if GPUAID_DEBUG asks for that."""
    if os.environ.get("GPUAID_DEBUG"):
        print(json.dumps(event), file=sys.stderr)


def _repeated(command: Sequence[str]) -> list[str]:
    """Return the command that runs a script again and again, if this one is plainly `python SCRIPT`."""
    options = list(itertools.takewhile(lambda word: word in _PLAIN_OPTIONS, command[1:]))
    rest = command[1 + len(options) :]
    is_script = bool(rest) and rest[0].endswith(".py") and os.path.isfile(rest[0])
    if not (is_script and _PYTHON.fullmatch(os.path.basename(command[0]))):
        return list(command)
    return [command[0], *options, repeat.__file__, *rest]


def _compiler_cache(environ: Mapping[str, str], scratch: str) -> str:
    """Return the folder for torch.compile's results, which outlasts each start: its own, if it has one."""
    with contextlib.suppress(OSError, KeyError):
        usual = os.path.join(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
        folder = environ.get(_COMPILER_CACHE, usual)
        if os.path.isdir(folder):
            return folder
    return os.path.join(scratch, "inductor")
