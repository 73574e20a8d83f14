"""`gpuaid tune` on real JAX programs whose step is not compiled."""

import pytest

from tests.support.stacks import python_of, stacks
from tests.tune.scripts import tune

PROGRAM = """
import jax, numpy
factor = 1.0
def loss(weights):
    return (jax.nn.relu(weights * {factor}) ** 2).mean()
def step(weights):
    return weights - 0.01 * jax.grad(loss)(weights)
weights = jax.numpy.ones(8)
for number in range(100_000):
    rising = 1 + number / 1000
    key = jax.random.key(number)
    weights = step(weights)
"""


@pytest.mark.parametrize("name", stacks("jax"))
@pytest.mark.parametrize(
    ("factor", "would_freeze"),
    [
        ("factor", False),
        ("numpy.ones(8)", False),
        ("rising", True),
        ("numpy.random.rand(8)", True),
        ("jax.random.uniform(key)", True),
    ],
)
def test_jit_is_dropped_where_it_would_freeze_something_that_changes(tmp_path, name, factor, would_freeze):
    (tmp_path / "train.py").write_text(PROGRAM.format(factor=factor))
    (tried,) = tune(tmp_path, python_of(name), "--try", "jit")["speedups"]
    if would_freeze:
        assert "would freeze" in tried["why_not"]
    else:
        assert tried["results"] == "same"
