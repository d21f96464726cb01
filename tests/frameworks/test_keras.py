"""Whole jobs under Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from page import run_section
from support import records

import tfrd
import tfrd.keras
import tfrd.tensorflow

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.filterwarnings("ignore:Your input ran out")]
COUNT = 103
FEATURES = {"x": f"id | one_hot({COUNT})", "y": "id | cast(float32)"}


@pytest.fixture
def source(tmp_path):
    return records.write(tmp_path / "data", [{"id": i} for i in range(COUNT)])


def counting_model(**options):
    """Training on a record adds 1 to its weight, and a prediction is that weight."""
    model = keras.Sequential([keras.Input([COUNT]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(1.0), lambda _, output: -keras.ops.sum(output), jit_compile=False, **options)
    return model


class Stopped(Exception):
    pass


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_fit_resumes_mid_epoch_on_more_ranks_and_on_fewer(source, steps_per_execution):
    """The ranks take turns on one model, whose weights add up what they saw."""
    model, states = counting_model(steps_per_execution=steps_per_execution), []
    held_out = tfrd.tensorflow.dataset(source, FEATURES, label="y", shuffle=False)

    def fit(resume, stop, **options):
        data = tfrd.tensorflow.dataset(source, FEATURES, label="y", **options)
        tracker = tfrd.keras.Tracker(data)
        if resume:
            tracker.load_state_dict(resume)

        def save(batch, logs):
            if (tracker.epoch, batch + 1) == stop:
                states.append(tracker.state_dict())
                raise Stopped

        callbacks = [tracker, keras.callbacks.LambdaCallback(on_train_batch_end=save)]
        settings = {"validation_data": held_out, "callbacks": callbacks, "shuffle": False, "verbose": 0}
        model.fit(data.prefetch(4), initial_epoch=tracker.epoch, epochs=3, **settings)

    saved = None
    for ranks, batch_size, stop, trained in ((2, 5, (0, 6), 60), (3, 4, (1, 3), COUNT + 36)):
        for rank in range(ranks):
            with pytest.raises(Stopped):
                fit(saved, stop, batch_size=batch_size, rank=rank, world_size=ranks)
        saved = states[-1]
        assert states[-ranks:] == [saved] * ranks
        assert model.get_weights()[0].sum() == saved["epoch"] * COUNT + saved["position"] == trained
    fit(saved, None, batch_size=20)
    assert model.predict(held_out, verbose=0).tolist() == [[3]] * COUNT
    assert model.evaluate(held_out, verbose=0) < 0


def test_a_tracker_follows_a_state_that_is_given_to_the_loader(source):
    model, data = counting_model(), tfrd.tensorflow.dataset(source, FEATURES, label="y", batch_size=10)
    tracker = tfrd.keras.Tracker(data)
    before = tfrd.Loader(source, batch_size=30)
    before.set_epoch(1)
    next(iter(before))
    data.loader.load_state_dict(before.state_dict())
    model.fit(data, initial_epoch=tracker.epoch, epochs=2, callbacks=[tracker], shuffle=False, verbose=0)
    assert model.get_weights()[0].sum() == COUNT - 30 and tracker.epoch == 2


def test_a_resumed_pass_is_the_rest_of_its_epoch_and_the_length_stays(source):
    before = tfrd.Loader(source, batch_size=10)
    seen = [i for _, batch in zip(range(4), before, strict=False) for i in batch["id"].tolist()]
    data = tfrd.tensorflow.dataset(source, batch_size=10)
    numbers = data.map(lambda batch: batch["id"]).prefetch(2)
    data.loader.load_state_dict(before.state_dict())
    assert sorted([*seen, *np.concatenate(list(numbers))]) == sorted(np.concatenate(list(numbers))) == [*range(COUNT)]
    assert len(data) == len(numbers) == 11


def test_predictions_come_in_file_order_or_with_a_warning(source):
    model = counting_model()
    model.set_weights([np.arange(COUNT)[:, None]])
    ordered = tfrd.tensorflow.dataset(source, FEATURES, label="y", shuffle=False)
    next(iter(ordered.skip(1)))
    assert model.predict(ordered, verbose=0)[:, 0].tolist() == list(range(COUNT))
    shuffled = tfrd.tensorflow.dataset(source, FEATURES, label="y")
    with pytest.warns(tfrd.DataWarning, match="shuffle=False"):
        model.predict(shuffled, verbose=0)
    with pytest.warns(tfrd.DataWarning, match="no split"):
        shuffled.skip(2)


def test_ranks_that_appear_after_the_dataset_are_an_error(source, monkeypatch):
    data = tfrd.tensorflow.dataset(source, rank="auto")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(tf.errors.InvalidArgumentError, match="ranks have changed"):
        list(data)


def test_the_pages_example(digits):
    variables = run_section("Keras and TensorFlow", digits)
    assert [state["position"] for state in variables["states"]] == [*range(64, 500, 64), 0] * 2
    assert variables["predictions"].shape == (500, 10)
