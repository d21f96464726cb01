"""tfrd.torch.Loader: batches as PyTorch tensors, in place of a DataLoader."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.utils.data

from . import _loader
from ._arguments import Features, Source
from ._errors import UsageError
from ._ragged import Ragged


def _holds_bytes(value: Any) -> bool:
    return isinstance(value, Ragged) and (value.is_bytes or _holds_bytes(value.values))


def _convert(value: Any) -> Any:
    if not isinstance(value, Ragged):
        return torch.from_numpy(value)
    return value.tolist() if _holds_bytes(value) else Ragged(torch.from_numpy(value.offsets), _convert(value.values))


def _tensors(batch: dict[str, Any]) -> dict[str, Any]:
    return {name: _convert(value) for name, value in batch.items()}


class _Sampler:
    """What Lightning, and loops written for a DistributedSampler, call at the start of each epoch."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)


class Loader(_loader.Loader, torch.utils.data.IterableDataset):  # type: ignore[misc]
    """tfrd.Loader that yields plain dicts of tensors, which share the batch's memory. `rank` defaults to "auto".

    Variable-length data is a Ragged of tensors, and byte strings are lists.
    """

    def __init__(self, source: Source, features: Features = None, **options: Any) -> None:
        super().__init__(source, features, **{"rank": "auto", **options})

    @property
    def sampler(self) -> _Sampler:
        return _Sampler(self)

    def __iter__(self) -> Iterator[Any]:
        if torch.utils.data.get_worker_info() is not None:
            raise UsageError(
                "a tfrd loader cannot run in a DataLoader's workers, each of which would repeat all the data\n"
                "  use it in place of the DataLoader: the daemon already works in parallel"
            )
        return map(_tensors, super().__iter__())

    def peek(self) -> Any:
        return _tensors(super().peek())
