"""A batch's rows as the records that a transform takes, for tfrd.torch's Loader and Dataset alike."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ._arguments import Features
from ._batch import Batch
from ._errors import DataError
from ._loader import Loader
from ._tensors import tensors

TRACES = INDEX, VALID, PART = "@@index", "@@valid", "@@part"  # the outputs that the option `trace` adds


class ArrayLoader(Loader):
    """A plain loader whose arrays only go on to PyTorch."""

    _is_for_torch = True


class SecondLoader(ArrayLoader):
    """Another look at a source, which does not repeat the warnings that the first gave."""

    is_quiet = True

    def _warn(self, stacklevel: int) -> None:
        if not self.is_quiet:
            super()._warn(stacklevel + 1)


def outputs_of_valid(features: Features, names: Iterable[str]) -> tuple[str, ...]:
    expressions = {name: name for name in names} | (dict(features) if isinstance(features, Mapping) else {})
    return tuple(name for name, expression in expressions.items() if expression.lstrip().startswith("@valid"))


def first_good(batches: Iterable[Batch]) -> dict[str, Any]:
    """A copy of the first of these batches of one row that is no filler."""
    good = next((batch for batch in batches if batch[VALID][0]), None)
    if good is None:
        raise DataError("every record is damaged, so none can stand in for another\n  `tfrd verify` lists the damage")
    return copy.deepcopy({name: value for name, value in good.items() if name not in TRACES})


def _rows(outputs: Mapping[str, Any]) -> list[dict[str, Any]]:
    columns = tensors(outputs)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _copy(value: Any) -> Any:
    """A deep copy of a tensor would take the whole batch that it lies in."""
    return value.clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


def records_of(
    outputs: Mapping[str, Any], valid: list[bool], flags: tuple[str, ...], stand_in: Mapping[str, Any] | None
) -> list[dict[str, Any]]:
    """A filler row may be all zeros or empty, which no transform expects. So it gets a good record's values, but for
    the outputs in `flags`. `stand_in` is needed if the batch has no good record."""
    rows = _rows(outputs)
    if all(valid):
        return rows
    good = _rows(stand_in)[0] if stand_in else rows[valid.index(True)]
    for row, is_valid in zip(rows, valid, strict=True):
        if not is_valid:
            row.update({name: _copy(value) for name, value in good.items() if name not in flags})
    return rows
