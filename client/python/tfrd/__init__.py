"""Shuffled, ready batches from TFRecord files.

loader = tfrd.Loader("data/train-*", {"label": "label | cast(int32)"}, batch_size=256)
for batch in loader:
    step(batch["label"])
"""

from . import _jax
from ._batch import Batch, Output
from ._errors import (
    AccessError,
    DataError,
    DataWarning,
    Error,
    LimitError,
    NotFoundError,
    UnavailableError,
    UsageError,
)
from ._loader import Loader
from ._native import version as _version
from ._part import Part
from ._ragged import Ragged
from ._writer import Writer

__version__ = _version()
_jax.register_trees()

__all__ = [
    "AccessError",
    "Batch",
    "DataError",
    "DataWarning",
    "Error",
    "LimitError",
    "Loader",
    "NotFoundError",
    "Output",
    "Part",
    "Ragged",
    "UnavailableError",
    "UsageError",
    "Writer",
]


def __getattr__(name: str) -> object:
    """`tfrd.torch` and the like import their frameworks only when they are asked for."""
    if name in ("accelerate", "keras", "tensorflow", "torch", "transformers"):
        import importlib

        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
