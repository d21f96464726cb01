"""tfrd.tensorflow.dataset: batches as a tf.data.Dataset."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ._arguments import Features, Source
from ._batch import Output
from ._errors import UsageError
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


def dataset(
    source: Source, features: Features = None, *, label: str | Sequence[str] | None = None, **options: Any
) -> Any:
    """A dataset of known length, with the arguments of tfrd.Loader. Each pass over it gives the next epoch.

    Its elements are dicts. With `label`, they are the (inputs, label) pairs that Keras wants, and a lone input is not
    wrapped in a dict. The loader is the dataset's `.loader`, for `state_dict` and the like.
    """
    loader = Loader(source, features, **options)
    schema = loader.schema
    labels = [] if label is None else [label] if isinstance(label, str) else list(label)
    if missing := [name for name in labels if name not in schema]:
        loader.close()
        raise UsageError(f'label "{missing[0]}" is not an output\n  the outputs are {", ".join(schema)}')
    levels = {name: o.shape.count(None) if o.ragged else 0 for name, o in schema.items()}

    def generate() -> Iterator[dict[str, Any]]:
        for batch in loader:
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
    length = tf.data.INFINITE_CARDINALITY if epochs is None else len(loader) * epochs
    data = tf.data.Dataset.from_generator(generate, output_signature=signature).map(assemble)
    data = data.apply(tf.data.experimental.assert_cardinality(length))
    data.loader = loader
    return data
