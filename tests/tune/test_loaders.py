"""`gpuaid tune` on real programs whose loaders are used in ways that workers may not suit."""

import pytest

from tests.support.torchrun import torch_python
from tests.tune.scripts import LOOP, tune, write

pytestmark = [pytest.mark.posix, pytest.mark.torchrun]
SLOW = """
class Slow(torch.utils.data.Dataset):
    def __init__(self, count): self.count, self.scale = count, 1.0
    def __len__(self): return self.count
    def __getitem__(self, index):
        time.sleep(0.005)
        return (self.scale * torch.ones(1),) * 2
loader = torch.utils.data.DataLoader(Slow(10_000), batch_size=4)
model = torch.nn.Linear(1, 1)
"""


@pytest.mark.parametrize(
    ("kind", "method", "results", "words"),
    [
        ("IterableDataset", "__iter__(self): return iter([(torch.ones(1),) * 2] * 50)", "differs", "several"),
        ("Dataset", "__getitem__(self, i): return (torch.tensor([own.random()]),) * 2", "differs", "repeat"),
        ("Dataset", "__getitem__(self, i): return (torch.rand(1),) * 2", "close", "augmentations"),
    ],
)
def test_what_workers_do_to_the_data_is_said(tmp_path, kind, method, results, words):
    code = f"""
    own = numpy.random.default_rng(0)
    class Data(torch.utils.data.{kind}):
        def __len__(self): return 50
        def {method}
    loader = torch.utils.data.DataLoader(Data(), batch_size=2)
    model = torch.nn.Linear(1, 1)
    """
    write(tmp_path, code)
    (tried,) = tune(tmp_path, torch_python(), "--try", "num_workers=2")["speedups"]
    assert tried["results"] == results
    assert words in tried["remark"]


@pytest.mark.parametrize(
    ("reading", "gets_workers"),
    [
        ("functools.lru_cache(None)(read)", False),
        ("functools.lru_cache(8)(read)", True),
        ("read_with_cache_on_disk", True),
    ],
)
def test_workers_are_not_advised_where_they_would_lose_a_cache(tmp_path, reading, gets_workers):
    code = f"""
    import functools, os
    def read(index):
        time.sleep(0.01)
        return torch.ones(1)
    def read_with_cache_on_disk(index):
        if not os.path.exists(f"{{index}}.npy"):
            numpy.save(f"{{index}}.npy", read(index).numpy())
        return torch.ones(1)
    class Data(torch.utils.data.Dataset):
        read = staticmethod({reading})
        def __len__(self): return 100_000
        def __getitem__(self, index): return (self.read(index),) * 2
    loader = torch.utils.data.DataLoader(Data(), batch_size=4, shuffle=True)
    model = torch.nn.Linear(1, 1)
    """
    write(tmp_path, code)
    document = tune(tmp_path, torch_python())
    assert bool(document["speedups"]) == gets_workers
    assert any("would lose those samples" in note["summary"] for note in document["notes"]) != gets_workers


def test_workers_are_not_advised_to_a_loop_that_starts_its_loader_in_each_step(tmp_path):
    loop = LOOP.replace("range(3)", "range(10_000)").replace("in loader", "in [next(iter(loader))]")
    write(tmp_path, SLOW, loop)
    document = tune(tmp_path, torch_python())
    assert document["speedups"] == []
    assert "next(iter(loader))" in document["notes"][0]["summary"]


def test_both_of_two_zipped_loaders_get_workers(tmp_path):
    second = "class Other(Slow): pass\nother = torch.utils.data.DataLoader(Other(10_000), batch_size=12)\n"
    write(tmp_path, SLOW + second, LOOP.replace("x, y in loader", "_, (x, y) in zip(other, loader)"))
    document = tune(tmp_path, torch_python(), "--try", "num_workers=4")
    assert [edit["where"] for edit in document["edits"]] == ["train.py:9", "train.py:12"]


@pytest.mark.parametrize(("scale", "results"), [("+= 1", "differs"), ("+= 0", "same")])
def test_persistent_workers_differ_if_the_dataset_changes_between_epochs(tmp_path, scale, results):
    short = "data = Slow(4)\nloader = torch.utils.data.DataLoader(data, batch_size=2, num_workers=1)\n"
    write(tmp_path, SLOW + short, LOOP.replace("range(3):", f"range(10_000):\n    data.scale {scale}"))
    (tried,) = tune(tmp_path, torch_python(), "--try", "persistent_workers")["speedups"]
    assert tried["results"] == results


def test_workers_of_a_loader_that_is_made_for_each_epoch_do_not_count_as_persistent(tmp_path):
    make = "torch.utils.data.DataLoader(Slow(8), num_workers=1, worker_init_fn=lambda _: time.sleep(0.2))"
    write(tmp_path, SLOW, LOOP.replace("range(3)", "range(10_000)").replace("in loader", f"in {make}"))
    (tried,) = tune(tmp_path, torch_python(), "--try", "persistent_workers")["speedups"]
    assert tried["ratio"] < 2  # without their start, the steps would be five times as fast


def test_a_script_that_workers_would_run_anew_is_told_to_guard_its_work(tmp_path):
    write(tmp_path, SLOW + "torch.multiprocessing.set_start_method('spawn')")
    (tried,) = tune(tmp_path, torch_python(), "--try", "num_workers=2")["speedups"]
    assert 'under `if __name__ == "__main__":`' in tried["why_not"]
