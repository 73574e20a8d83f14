"""Writes small training scripts, and tunes them."""

import textwrap

from tests.support.command import gpuaid_json

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
LOOP = """
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for _ in range(3):
    for x, y in loader:
        loss = torch.nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""


def tune(folder, python, *options):
    return gpuaid_json("tune", "--yes", *options, "--", python, "train.py", cwd=folder, env=ONE_THREAD)


def write(folder, code, loop=LOOP):
    (folder / "train.py").write_text("import numpy, time, torch\n" + textwrap.dedent(code) + loop)
