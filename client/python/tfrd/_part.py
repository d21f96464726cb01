"""tfrd.Part, and the ways to write a mix."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import UsageError


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One source of a mix, whose share of the rows is its weight over the sum of all weights.

    name: what a saved state knows it by. Left out, it is known by its data and its choice of records.
    split, features: replace the loader's. Its features must give the same outputs as the other parts'.
    where: holds together with the loader's.
    indices: @index values, which count within this part.
    """

    source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    weight: float
    name: str | None = None
    split: str | None = None
    where: str | Iterable[str] | None = None
    indices: Iterable[int] | None = None
    features: Mapping[str, str] | Iterable[str] | None = None


def parts_of(source: Any) -> list[Part] | None:
    """None if the source is no mix. A dict with no weights in it, as dict.fromkeys makes, is a list of its keys."""
    if isinstance(source, Part):
        return [source]
    if isinstance(source, Mapping):
        if all(weight is None for weight in source.values()):
            return None
        return [Part(entry, weight) for entry, weight in source.items()]
    if not isinstance(source, list | tuple) or not any(isinstance(entry, Part) for entry in source):
        return None
    for entry in source:
        if not isinstance(entry, Part):
            raise UsageError(f"{entry!r:.200} stands among the parts of a mix\n  write tfrd.Part(source, weight)")
    return list(source)
