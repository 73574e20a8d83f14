"""`gpuaid tune` and `run --speed` on real programs."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command import gpuaid, gpuaid_json
from tests.support.torchrun import torch_python
from tests.tune.scripts import ONE_THREAD, tune, write

pytestmark = pytest.mark.posix
PROGRAMS = Path(__file__).parent / "programs"


def test_nothing_runs_without_a_yes(tmp_path):
    result = gpuaid("tune", "--", sys.executable, "-c", "print(1)", cwd=tmp_path)
    assert "The program was not run." in result.stdout


def test_a_program_without_steps_is_told_so_and_its_files_stay(tmp_path):
    (tmp_path / "train.py").write_text("open('checkpoint', 'w').write('new')")
    (tmp_path / "checkpoint").write_text("old")
    document = tune(tmp_path, sys.executable)
    assert document["speedups"] == []
    assert "saw no step" in document["not_measured"]
    assert (tmp_path / "checkpoint").read_text() == "old"


def test_a_failing_program_is_sent_to_fix(tmp_path):
    (tmp_path / "train.py").write_text("\n1 / 0")
    result = gpuaid("tune", "--yes", "--json", "--", sys.executable, "train.py", cwd=tmp_path)
    assert result.returncode == 3
    assert "ZeroDivisionError: division by zero (train.py:2)" in json.loads(result.stdout)["not_measured"]


@pytest.mark.parametrize("change", ["faster", "num_workers", "num_workers=-1", "tf32=0"])
def test_an_unknown_change_is_refused(change):
    result = gpuaid("run", "--speed", change, "--", sys.executable, "-c", "")
    assert result.returncode == 2
    assert "No such change" in result.stderr


@pytest.mark.torchrun
def test_a_starved_program_gets_workers(tmp_path):
    shutil.copy(PROGRAMS / "starved.py", tmp_path)
    command = [torch_python(), "starved.py", "3"]
    document = gpuaid_json("tune", "--yes", "--", *command, cwd=tmp_path, env=ONE_THREAD)
    assert document["together"]["ratio"] > 1.3
    assert document["edits"][0]["where"] == "starved.py:20"
    assert [path.name for path in tmp_path.iterdir()] == ["starved.py"]


@pytest.mark.torchrun
def test_the_program_is_not_blamed_where_gpuaid_cannot_follow_it(tmp_path):
    code = """
    loader = [(torch.ones(1), torch.ones(1))] * 20
    model = torch.nn.Linear(1, 1)
    torch.optim.SGD(model.parameters(), lr=1).step()
    del torch.distributed.is_available
    """
    write(tmp_path, code)
    assert "gpuaid failed to follow" in tune(tmp_path, torch_python())["not_measured"]


@pytest.mark.torchrun
def test_a_loss_that_needs_its_precision_differs_and_a_failing_change_is_dropped(tmp_path):
    code = """
    class Net(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1) + self.bias[0]
    model = Net(3, 4, 3)
    model.bias.data += 1000
    x = torch.randn(8, 3, 6, 6)
    loader = [(x, model(x).detach() + 0.1)] * 50
    """
    write(tmp_path, code)
    lowered, rearranged = tune(tmp_path, torch_python(), "--try", "bfloat16,channels_last")["speedups"]
    assert lowered["results"] == "differs"
    assert "view size is not compatible" in rearranged["why_not"]


@pytest.mark.torchrun
def test_run_applies_the_changes_and_leaves_none_of_gpuaid_in_a_checkpoint(tmp_path):
    code = """
    class Net(torch.nn.Linear):
        def forward(self, x):
            seen.add(super().forward(x).dtype)
            return super().forward(x)
    seen = set()
    model = Net(1, 1).double()
    loader = torch.utils.data.DataLoader([(torch.ones(1).double(),) * 2] * 4)
    """
    write(tmp_path, code)
    with open(tmp_path / "train.py", "a") as script:
        script.write("torch.save(model, 'model.pt')\nprint(loader.num_workers, torch.float16 in seen)")
    speed = "num_workers=2,float32,float16"
    result = gpuaid("run", "--speed", speed, "--", torch_python(), "train.py", cwd=tmp_path)
    assert result.stdout == "2 True\n"
    assert b"gpuaid" not in (tmp_path / "model.pt").read_bytes()
