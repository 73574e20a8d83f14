"""Remedies fit the place: how a log shows it, and what holds for every step in each."""

import ast
import json
import re
from dataclasses import replace
from functools import cache

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from gpuaid.commands.explain import explain_text
from gpuaid.diagnose.case import Case
from gpuaid.diagnose.engine import diagnose
from gpuaid.diagnose.remedies.fitting import fit_to_user
from gpuaid.diagnose.remedies.notebook import fit_to_notebook
from gpuaid.diagnose.remedies.steps import step_remedies
from gpuaid.knowledge.causes import causes
from gpuaid.knowledge.messages import messages
from gpuaid.logs import parse_text
from gpuaid.model.facts import Facts
from gpuaid.model.findings import Diagnosis, Finding
from gpuaid.model.log import Log
from gpuaid.render.document import diagnosis_document
from gpuaid.render.terminal import Style, diagnosis_text
from gpuaid.render.wording import next_steps
from gpuaid.sharing.snapshot import read_snapshot
from tests.support.command import ROOT

NOTEBOOKS = ("jupyter", "colab", "kaggle")
NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU\n"
NO_ROOM = "Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR\n"
TORCH = "/usr/local/lib/python3.12/dist-packages/torch/cuda/__init__.py"
IN_TORCH = f"{TORCH} in _lazy_init()\n--> 412     torch._C._cuda_init()\n\n"
IN_JUPYTER = "RuntimeError        Traceback (most recent call last)\nCell In[3], line 1\n----> 1 train()\n\n"
IN_COLAB = "<ipython-input-5-8d2f1c0a> in <cell line: 1>()\n----> 1 train()\n\n2 frames\n" + IN_TORCH
AT_HOME = "File ~/envs/dl/lib/python3.11/site-packages/torch/cuda/__init__.py:412, in _lazy_init()\n"

OF_A_SHELL = (
    r"\bexport [A-Z]|\bunset [A-Z]|\$env:|\bset [A-Z_]+=\w+$|train\.py|gpuaid run|\bCOMMAND\b|this terminal"
    r"|this shell|python -m pip|`gpuaid [a-z]|^gpuaid [a-z]+(?: -|$)|ulimit -n|conda activate| && |\{menu\}"
)
OF_OWN_MACHINE = (
    r"(?i)sudo|reboot|administrator|(?:restart|power) the machine|install (?:its|a current) driver"
    r"|update the driver|kernel\.json|%conda|gpuaid plan|--gres|--gpus all"
)


def script_at(path):
    frames = f'  File "{path}", line 9, in <module>\n    go()\n  File "{TORCH}", line 412, in _lazy_init\n'
    return f"Traceback (most recent call last):\n{frames}    init()\n"


def notebook(metadata, traceback):
    error = {"output_type": "error", "ename": "E", "evalue": "", "traceback": traceback.splitlines()}
    cell = {"cell_type": "code", "execution_count": 1, "source": "train()", "outputs": [error]}
    return json.dumps({"cells": [cell], "metadata": metadata, "nbformat": 4}, indent=1)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (script_at("/home/ann/train.py"), "terminal"),
        (script_at("/app/train.py"), "terminal"),
        (script_at("/srv/content/train.py"), "terminal"),
        ("ipykernel 6.29.5\nspyder-kernels 3.0.0\njupyterlab 4.2.0\nkaggle 1.6.17\n", "terminal"),
        ("Bad file content in the Kaggle input set\n" + script_at("/app/train.py"), "terminal"),
        ("Reading /data/kaggle/input/a.tif\n", "terminal"),
        (IN_JUPYTER, "jupyter"),
        (IN_JUPYTER + f"File {TORCH}:412, in _lazy_init()\n", "jupyter"),  # a container with Jupyter
        ("Input In [3], in <cell line: 1>()\n" + f"File {TORCH}:412, in _lazy_init()\n", "jupyter"),
        ("<ipython-input-5-8d2f1c0a> in <module>\n----> 1 train()\n", "jupyter"),
        (script_at("/tmp/ipykernel_812/3550.py"), "jupyter"),
        ("IPython 8.12.0 -- An enhanced Interactive Python.\nIn [1]: train()\n" + IN_JUPYTER, "terminal"),
        (IN_COLAB, "colab"),
        ("/tmp/ipython-input-1234567.py in <cell line: 0>()\n----> 1 train()\n", "colab"),
        (script_at("/content/train.py"), "colab"),
        ("Mounted at /content/drive\n", "colab"),
        ("Reading /kaggle/input/cells/a.tif\n" + IN_COLAB, "kaggle"),
        (script_at("/kaggle/working/train.py"), "kaggle"),
        ("Reading /kaggle/input/cells/a.tif\n" + IN_JUPYTER + AT_HOME, "jupyter"),
    ],
)
def test_a_log_shows_its_place(text, place):
    assert parse_text(text + NO_DRIVER).place == place


@pytest.mark.parametrize(
    ("metadata", "frames", "place"),
    [
        ({}, "", "jupyter"),
        ({"colab": {}}, "", "colab"),
        ({"colab": {}, "kaggle": {"accelerator": "none"}}, "", "kaggle"),
        ({"colab": {}}, IN_JUPYTER + AT_HOME, "jupyter"),  # downloaded, and run at home
    ],
)
def test_a_saved_notebook_shows_its_place(metadata, frames, place):
    assert parse_text(notebook(metadata, frames + NO_DRIVER)).place == place


@cache
def logs():
    """Return a log of each message's example."""
    rows = [row for row in messages().values() if row.role != "context"]
    return [parse_text(f"import {row.application}\n{row.example}") for row in rows]


@cache
def answers(place):
    """Return the answers to every message and to the stored facts of real machines, as a kernel gets them."""
    facts = [Facts(log=log) for log in logs()[:: 10 if place == "kaggle" else 1]]  # Only its menus differ.
    for path in sorted((ROOT / "tests/sharing/h100").glob("*.json")):
        facts.append(read_snapshot(path)[0].facts)
    return [diagnose(replace(item, asked_from=place)) for item in facts]


def every_recorded_step(place):
    """Yield an answer for each cause that holds all of its steps, whatever their conditions."""
    case = Case(Facts(log=Log(), asked_from=place))
    for record in causes().values():
        remedies = []
        for step in record.steps:
            if not (step.inside or step.application or step.on == "windows" or "container" in str(step.when)):
                remedies += step_remedies(step, "unknown", {"tensorflow": "2.4.0"})
        finding = Finding(record.id, "likely", record.title, remedies=tuple(fit_to_user(remedies, case)))
        yield fit_to_notebook(Diagnosis((finding,)), case)


def remedies_of(answer):
    remedies = [remedy for finding in answer.findings for remedy in finding.remedies]
    return [*remedies, *(answer.ending.remedies if answer.ending else ())]


@pytest.mark.parametrize("place", NOTEBOOKS)
def test_nothing_in_a_notebook_is_written_for_a_shell(place):
    for answer in [*answers(place), *every_recorded_step(place)]:
        texts = [note.summary for note in answer.notes] + [error.hint for error in answer.unexplained]
        for remedy in remedies_of(answer):
            texts += [remedy.summary, remedy.paste, " ".join(remedy.command)]
        for text in texts:
            assert not re.search(OF_A_SHELL, text), text


@pytest.mark.parametrize("place", NOTEBOOKS)
def test_every_cell_compiles_and_names_the_restart_that_it_needs(place):
    everything = [*answers(place), *every_recorded_step(place)]
    for remedy in {remedy for answer in everything for remedy in remedies_of(answer)}:
        code = TransformerManager().transform_cell(remedy.paste)
        if remedy.paste.endswith(":"):  # a line to put above the user's own
            code += "    pass"
        ast.parse(code.replace("...,", ""))
        assert not remedy.command or remedy.command[0][0] in "%!", remedy
        if re.match(r"%(pip|conda) install|%gpuaid fix|import os\b", remedy.paste):
            assert "estart the" in remedy.summary, remedy


@pytest.mark.parametrize("place", ["colab", "kaggle"])
def test_no_step_on_a_service_needs_a_machine_of_ones_own(place):
    for answer in every_recorded_step(place):
        for remedy in remedies_of(answer):
            assert not re.search(OF_OWN_MACHINE, f"{remedy.summary} {remedy.paste}"), remedy
    for answer in answers(place):
        for remedy in remedies_of(answer):
            assert not re.search("sudo|reboot|kernel.json", f"{remedy.summary} {remedy.paste}"), remedy


@pytest.mark.parametrize("place", NOTEBOOKS)
def test_every_fault_keeps_a_cure_that_needs_no_gpuaid(place):
    for answer in [*answers(place), *every_recorded_step(place)]:
        if answer.findings:
            finding = answer.findings[0]
            cures = [remedy for remedy in finding.remedies if not remedy.decides]
            assert any(not remedy.needs_gpuaid for remedy in cures) or answer.subject == "setup", finding


@pytest.mark.parametrize(
    ("before", "menu"),
    [("", "Runtime > Change runtime type"), ("/kaggle/input/cells/a.tif\n", "Settings > Accelerator")],
)
@pytest.mark.parametrize(
    "error",
    [
        NO_DRIVER,
        "RuntimeError: No CUDA GPUs are available\n",
        "AssertionError: Torch not compiled with CUDA enabled\n",
    ],
)
def test_no_gpu_on_a_service_leads_to_its_menu(before, menu, error):
    answer = explain_text(before + IN_COLAB + error)
    _, first = next_steps(answer.findings[0], answer)[0]
    assert menu in first.summary


@pytest.mark.parametrize(
    "sign",
    [
        "| N/A   40C    P8     9W /  70W |      0MiB / 15360MiB |      0%      Default |",
        "I cuda_gpu_executor.cc:937] successful NUMA node read from SysFS had negative value (-1)",
    ],
)
@pytest.mark.parametrize(
    ("cause", "error"),
    [
        ("library-missing", "ImportError: libcudart.so.11.0: cannot open shared object file: No such file"),
        ("cpu-only-build", "AssertionError: Torch not compiled with CUDA enabled"),
        ("gpu-hidden", "RuntimeError: No CUDA GPUs are available"),
    ],
)
def test_a_session_that_shows_its_gpu_is_not_told_to_choose_one(sign, cause, error):
    def is_told_to_choose(log):
        (finding,) = [finding for finding in explain_text(log).findings if finding.cause == cause]
        return any("If no GPU is chosen" in remedy.summary for remedy in finding.remedies)

    assert is_told_to_choose(f"{IN_COLAB}{error}\n")
    assert not is_told_to_choose(f"{sign}\n{IN_COLAB}{error}\n")


@pytest.mark.parametrize(
    "notice",
    [
        "Your notebook was stopped because it exceeded the max allowed execution duration.",
        "Your runtime has been disconnected due to inactivity or reaching its maximum duration.",
    ],
)
def test_the_time_limit_of_a_service_is_met_with_checkpoints(notice):
    ending = explain_text(f"Epoch 8/100\n{notice}\n").ending
    assert ending.kind == "time-limit"
    assert "Save checkpoints" in ending.remedies[0].summary


def test_a_variable_is_one_cell_whatever_the_system():
    answer = explain_text(IN_JUPYTER + "tensorflow.python.framework.errors_impl.UnknownError: " + NO_ROOM)
    remedies = diagnosis_document(answer)["findings"][0]["remedies"]
    [setting] = [remedy for remedy in remedies if "TF_FORCE" in remedy["paste"]]
    assert setting is remedies[0]
    assert setting["paste"] == 'import os\nos.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"'
    assert not setting["command"]
    assert ("%gpuaid", "fix") in [remedy["command"] for remedy in remedies]


def test_a_script_that_a_cell_started_needs_no_restart():
    error = "ModuleNotFoundError: No module named 'numpy._core'\nAttributeError: _ARRAY_API not found\n"
    answer = explain_text(script_at("/content/segment.py") + error)
    text = diagnosis_text(answer, Style(width=1000, verbose=True))
    assert "%pip install" in text
    assert "%gpuaid fix --install -- python segment.py" in text
    assert "estart" not in text


def test_a_variable_of_the_loader_is_never_a_cell():
    error = "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (8, 9, 2) but found\n"
    summaries = [r.summary for r in remedies_of(explain_text(IN_JUPYTER + AT_HOME + error)) if r.setting]
    assert '"LD_LIBRARY_PATH": ""' in summaries[0]
    assert not any(remedy.setting for remedy in remedies_of(explain_text(IN_COLAB + error)))


def test_an_error_in_gpu_code_says_that_the_kernel_needs_a_restart():
    answer = explain_text(IN_JUPYTER + "RuntimeError: CUDA error: device-side assert triggered\n")
    assert "restart the kernel" in diagnosis_text(answer, Style(width=1000))


@pytest.mark.parametrize(
    ("error", "label"),
    [
        ("MemoryError: cuMemAlloc failed: out of memory", "Try"),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", "Try"),
        ("ImportError: DLL load failed while importing _torchaudio: not found", "Decide"),
    ],
)
def test_a_guess_leads_with_its_cure_only_if_that_is_cheap_or_states_its_condition(error, label):
    answer = explain_text(error)
    assert answer.findings[0].certainty == "possible"
    steps = next_steps(answer.findings[0], answer)
    assert steps[0] == (label, answer.findings[0].remedies[0])
    assert any(remedy.decides for _, remedy in steps)
