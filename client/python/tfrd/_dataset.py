"""tfrd.torch.Dataset: records by number, over a loader's `get`."""

import operator
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import torch.utils.data

from ._arguments import Features, Source, is_mix, settled, settled_options
from ._batch import Batch
from ._brief import brief
from ._errors import DataError, UsageError
from ._lazy_record import lazy_records
from ._loader import Loader
from ._records import TRACES, ArrayLoader, SecondLoader, first_good, outputs_of_valid, records_of
from ._tensors import tensors
from ._transform import Failure, check_function

_OPTIONS = (
    *("split", "where", "indices", "on_error", "seed", "cache"),
    *("index", "address", "key_file", "folder", "timeout"),
)
_NO_STREAM = {"trace": True, "shuffle": False, "batch_size": 1, "prefetch": 1}  # it asks the daemon for the least


def _items_of(loader: Loader, options: dict[str, Any]) -> Any:
    """The @index of each item."""
    if loader.skipped == 0 and all(options.get(name) is None for name in ("split", "where", "indices")):
        return range(loader.records)
    if options.get("indices") is None:
        return loader._chosen()
    listed = options["indices"]
    return listed if len(listed) == loader.records else listed[np.isin(listed, loader._chosen())]


class Dataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """A map-style dataset, for any sampler and for tools that build their own DataLoader.

    Item i is the i-th chosen record, in the order of `indices` if that is given: a dict of tensors and bytes, or what
    `transform` makes of it. Random steps draw from torch's generator. It reads at random, so it suits data that the
    page cache or a fast disk holds.

    options: a loader's split, where, indices, on_error, seed, cache, index, address, key_file, folder and timeout.
    """

    def __init__(
        self,
        source: Source,
        features: Features = None,
        *,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        **options: Any,
    ) -> None:
        check_function("transform", transform)
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise UsageError(
                f'a Dataset has no option "{unknown[0]}": its order and batches are the DataLoader\'s\n'
                f"  the options are transform, {', '.join(_OPTIONS)}"
            )
        if is_mix(source):
            raise UsageError("a Dataset cannot be a mix\n  use ConcatDataset and a WeightedRandomSampler, or a Loader")
        self.transform = transform
        self._source, self._features = settled(source), settled(features)
        options = settled_options(options)
        with ArrayLoader(self._source, self._features, **options, **_NO_STREAM) as chooser:
            self._items = _items_of(chooser, options)

        # `get` reaches records that are not chosen too, so no worker need repeat the choice. But a choice of one
        # record stands for it, since a feature need fit all the records only if there is none.
        self._options = options
        if options.get("where") or options.get("indices") is not None:
            self._options = {**options, "where": None, "indices": [int(self._items[0])]}
        self._reader: Loader | None = None
        self._pid = os.getpid()
        self._fingerprint: str | None = None
        self._stand_in: dict[str, Any] | None = None
        self._own_reader().get(self._items[:1])  # a loader that packs refuses here, and not in a worker

    def _own_reader(self) -> Loader:
        if self._reader is None or self._pid != os.getpid():
            reader = SecondLoader(self._source, self._features, **self._options, **_NO_STREAM)
            fingerprint = reader.state_dict()["fingerprint"]
            if self._fingerprint not in (None, fingerprint):
                raise DataError(f"{brief(self._source)} has changed since this Dataset was made\n  make it again")
            reader.is_quiet = False
            self._reader, self._pid, self._fingerprint = reader, os.getpid(), fingerprint
        return self._reader

    def __len__(self) -> int:
        return len(self._items)

    def _get(self, indices: list[int]) -> Batch:
        return self._own_reader().get(indices, epoch=int(torch.randint(1 << 61, (), device="cpu")))

    def _first_good_record(self) -> dict[str, Any]:
        if self._stand_in is None:
            self._stand_in = first_good(self._own_reader().get([index]) for index in self._items)
        return self._stand_in

    def __getitems__(self, items: Iterable[int]) -> list[Any]:
        """What a DataLoader calls for a whole batch, which then costs one request."""
        kind = type(self)
        if kind.__getitem__ is not Dataset.__getitem__ and kind.__getitems__ is Dataset.__getitems__:
            return [self[item] for item in items]  # or a DataLoader would pass over a subclass's own __getitem__
        return self._records(items)

    def _records(self, items: Iterable[int]) -> list[Any]:
        numbers, count = [operator.index(item) for item in items], len(self)
        if outside := [number for number in numbers if not -count <= number < count]:
            raise IndexError(f"item {outside[0]} is outside the {count} of this Dataset")
        if not numbers:
            return []
        batch = self._get([self._items[number] for number in numbers])
        indices, valid, _ = (batch.pop(name).tolist() for name in TRACES)
        if not self.transform and all(valid) and all(isinstance(value, np.ndarray) for value in batch.values()):
            return lazy_records(tensors(batch), len(numbers))
        stand_in = None if any(valid) else self._first_good_record()
        rows = records_of(batch, valid, outputs_of_valid(self._features, batch), stand_in)
        return [self._transformed(row, index) for row, index in zip(rows, indices, strict=True)]

    def _transformed(self, record: dict[str, Any], index: int) -> Any:
        try:
            return self.transform(record) if self.transform else record
        except Exception as error:
            failure = Failure(error, f"the transform of the record with @index {index}")
        raise failure.exception()

    def __getitem__(self, item: int) -> Any:
        (record,) = self._records([item])
        return record if self.transform else dict(record)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reader": None}

    def __repr__(self) -> str:
        return f"<tfrd.torch.Dataset of {brief(self._source)}: {len(self):,} records>"
