"""Makes a Batch and a Ragged trees to JAX, whether it is imported before tfrd, after it or never."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._batch import Batch
from ._ragged import Ragged


def _register() -> None:
    """A batch's epoch, position and size are left out: as part of its structure they would recompile every step."""
    trees = sys.modules["jax.tree_util"]

    def flatten_batch(batch: Batch) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(batch))
        return [(trees.DictKey(name), batch[name]) for name in names], names

    def flatten_ragged(ragged: Ragged) -> tuple[list[Any], bool]:
        return [(trees.GetAttrKey(name), getattr(ragged, name)) for name in ("offsets", "values")], ragged.is_bytes

    def make_ragged(is_bytes: bool, parts: tuple[Any, Any]) -> Ragged:
        return Ragged(*parts, is_bytes)

    trees.register_pytree_with_keys(Batch, flatten_batch, lambda names, values: Batch(zip(names, values, strict=True)))
    trees.register_pytree_with_keys(Ragged, flatten_ragged, make_ragged)


class _AfterImport:
    """A finder that finds nothing of its own. It has the trees registered once `jax.tree_util` has run."""

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "jax.tree_util":
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if loader:
            run = loader.exec_module

            def run_and_register(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    _register()

            loader.exec_module = run_and_register
        return spec


def register_trees() -> None:
    if "jax.tree_util" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AfterImport())
