"""Records that are cut out of their batch only if somebody looks at one.

A DataLoader takes a list of records and at once joins them again. Making a tensor for each value, and stacking those,
costs ten times what reading the batch does. So a Dataset hands it dicts that fill themselves on first use, and
PyTorch's `default_collate` is taught to return the batch itself when it is given all of them, untouched and in order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

_DICT_METHODS = (
    *("__contains__", "__delitem__", "__eq__", "__getitem__", "__ior__", "__iter__", "__len__", "__ne__", "__or__"),
    *("__repr__", "__reversed__", "__ror__", "__setitem__", "clear", "copy", "get", "items", "keys", "pop"),
    *("popitem", "setdefault", "update", "values"),
)


class _Record(dict[str, Any]):
    """A filled one. It is copied and pickled as a plain dict."""

    __slots__ = ("columns", "row")
    columns: dict[str, torch.Tensor]
    row: int

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


class _UnfilledRecord(_Record):
    __slots__ = ()

    def fill(self) -> None:
        super().update({name: column[self.row] for name, column in self.columns.items()})
        self.__class__ = _Record  # type: ignore[assignment]


def _filling_first(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        for argument in arguments:
            if type(argument) is _UnfilledRecord:
                argument.fill()
        return getattr(dict, name)(*arguments, **options)

    return method


for _name in _DICT_METHODS:
    setattr(_UnfilledRecord, _name, _filling_first(_name))


def lazy_records(columns: dict[str, torch.Tensor], count: int) -> list[Any]:
    # C code such as json's takes a dict with no entries for empty, and calls none of its methods.
    keys = dict.fromkeys(columns, NotImplemented)
    records = [_UnfilledRecord(keys) for _ in range(count)]
    for row, record in enumerate(records):
        record.columns, record.row = columns, row
    return records


def _collate(records: list[Any], *, collate_fn_map: Any = None) -> Any:
    columns = records[0].columns
    is_whole = len(records) == len(next(iter(columns.values()))) and all(
        type(record) is _UnfilledRecord and record.columns is columns and record.row == row
        for row, record in enumerate(records)
    )
    return dict(columns) if is_whole else collate([dict(record) for record in records], collate_fn_map=collate_fn_map)


default_collate_fn_map[_UnfilledRecord] = _collate
