"""`gpuaid tune` on a real Keras program, whose changes each need a start of their own."""

import pytest

from tests.support.stacks import python_of, stacks
from tests.tune.scripts import tune

pytestmark = pytest.mark.parametrize("name", stacks("tf210", "tfnew"))
PROGRAM = """
import numpy
from tensorflow import keras
x = numpy.random.rand(20_000, 16).astype("float32")
model = keras.Sequential([keras.layers.Dense(16, activation="relu"), keras.layers.Dense(1)])
model.compile("sgd", "mse")
watcher = keras.callbacks.LambdaCallback({hook}=lambda number, logs: None)
model.fit(x, x[:, :1], batch_size=8, epochs=100, callbacks=[watcher], verbose=0)
"""


def test_data_that_is_drawn_before_the_model_is_the_same_in_each_start(tmp_path, name):
    (tmp_path / "train.py").write_text(PROGRAM.format(hook="on_epoch_end"))
    tried = {each["change"]: each for each in tune(tmp_path, python_of(name))["speedups"]}
    assert tried["steps_per_execution=16"]["results"] == "same"


def test_steps_are_not_grouped_past_a_callback_for_each_batch(tmp_path, name):
    (tmp_path / "train.py").write_text(PROGRAM.format(hook="on_batch_end"))
    document = tune(tmp_path, python_of(name))
    assert "steps_per_execution=16" not in [each["change"] for each in document["speedups"]]
    assert "acts on each batch" in document["notes"][0]["summary"]
