"""tfrd.tensorflow.dataset: batches as a tf.data.Dataset."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from . import _job
from ._arguments import Features, Source
from ._batch import Output
from ._errors import DataWarning, UsageError
from ._loader import Loader
from ._ragged import Ragged


def _flatten(value: Any) -> list[Any]:
    """The offsets of each level, and then the values."""
    if not isinstance(value, Ragged):
        return [value]
    if value.is_bytes:
        return [np.array(value.tolist(), dtype=object)]
    return [value.offsets, *_flatten(value.values)]


def _flat_specs(output: Output, levels: int) -> list[Any]:
    dtype = tf.string if output.dtype.kind == "S" else tf.as_dtype(output.dtype)
    return [tf.TensorSpec([None], tf.int64)] * levels + [tf.TensorSpec([None, *output.shape[levels + 1 :]], dtype)]


def _with_length(data: Any, length: int) -> Any:
    """Tells TensorFlow the length, and yet lets a resumed pass be shorter, which assert_cardinality would not.

    An empty dataset of unknown length counts as endless once it is repeated, but ends at once.
    """
    nothing = tf.data.Dataset.from_generator(tuple, output_signature=data.element_spec)
    return data.concatenate(nothing.repeat()).take(length)


def _warn_of_uses_that_need_an_order(data: Any, loader: Loader) -> None:
    cardinality, skip = data.cardinality, data.skip

    def warn_if_shuffled(text: str) -> None:
        if loader.state_dict()["shuffle"]:
            warnings.warn(text, DataWarning, stacklevel=3)

    def checked_cardinality() -> Any:
        if _job.is_keras_predicting():
            warn_if_shuffled("the dataset is shuffled, and so are its predictions\n  shuffle=False gives file order")
        return cardinality()

    def checked_skip(*arguments: Any, **options: Any) -> Any:
        warn_if_shuffled(
            "each pass over this dataset has a new order, so `take` and `skip` are no split: their records overlap\n"
            '  open two datasets, as with split="[:90%]" and split="[90%:]"; to resume, load a state'
        )
        return skip(*arguments, **options)

    data.cardinality, data.skip = checked_cardinality, checked_skip


def dataset(
    source: Source, features: Features = None, *, label: str | Sequence[str] | None = None, **options: Any
) -> Any:
    """A dataset of known length, with the arguments of tfrd.Loader. Each pass over it gives the next epoch.

    Its elements are dicts. With `label`, they are the (inputs, label) pairs that Keras wants, and a lone input is not
    wrapped in a dict. The loader is the dataset's `.loader`. After its `load_state_dict`, the next pass is the rest of
    that epoch, and so shorter than `len`.
    """
    loader = Loader(source, features, **options)
    schema = loader.schema
    labels = [] if label is None else [label] if isinstance(label, str) else list(label)
    if missing := [name for name in labels if name not in schema]:
        loader.close()
        raise UsageError(f'label "{missing[0]}" is not an output\n  the outputs are {", ".join(schema)}')
    levels = {name: o.shape.count(None) if o.ragged else 0 for name, o in schema.items()}
    steps = len(loader)
    listeners: list[Callable[[], None]] = []

    def generate() -> Iterator[dict[str, Any]]:
        if len(loader) != steps:
            raise UsageError("the job's ranks have changed since the dataset was made\n  make it once they are up")
        for batch in loader:
            for listener in listeners:
                listener()
            yield {name: tuple(_flatten(value)) for name, value in batch.items()}

    def assemble(flat: dict[str, Any]) -> Any:
        batch = {
            name: tf.RaggedTensor.from_nested_row_splits(parts[-1], parts[:-1], validate=False)
            for name, parts in flat.items()
        }
        if label is None:
            return batch
        target = batch.pop(label) if isinstance(label, str) else {name: batch.pop(name) for name in labels}
        return next(iter(batch.values())) if len(batch) == 1 else batch, target

    signature = {name: tuple(_flat_specs(output, levels[name])) for name, output in schema.items()}
    epochs = options.get("epochs", 1)
    data = tf.data.Dataset.from_generator(generate, output_signature=signature)
    if epochs is None:
        data = data.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    else:
        data = _with_length(data, steps * epochs)
    data = data.map(assemble)
    data.loader, data._tfrd_listeners = loader, listeners
    _warn_of_uses_that_need_an_order(data, loader)
    return data
