"""tfrd.accelerate.prepare: what `accelerator.prepare` does for a DataLoader, for a loader that is sharded already."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from accelerate.state import GradientState
from accelerate.utils import gather_object, pad_across_processes, recursively_apply, send_to_device

from ._errors import UsageError
from .torch import Loader


class Prepared:
    """A loader's batches on the accelerator's device. Whatever else is asked of it goes to the loader."""

    remainder = -1  # Accelerate's own way to drop repeats, which would cut the wrong rows

    def __init__(self, accelerator: Any, loader: Loader) -> None:
        self.loader = loader
        self.end_of_dataloader = False  # Accelerate syncs gradients on an epoch's last step
        self.counts: list[int] = []  # the records that each process has in this step; 0 for a further replica
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "loader":
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __repr__(self) -> str:
        return f"<tfrd.accelerate.Prepared {self.loader!r}>"

    def set_epoch(self, epoch: int) -> None:
        self.loader._begin_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        accelerator, before = self._accelerator, self.loader.state_dict()
        if before["epoch"] != self.loader.epoch:  # an earlier `for` was left part way
            before = {"epoch": self.loader.epoch, "position": 0}
        self.end_of_dataloader = False
        accelerator.gradient_state._add_dataloader(self)
        try:
            for batch in self.loader:
                after = self.loader.state_dict()
                self._note_step(before, after)
                before = after
                yield send_to_device(batch, accelerator.device, non_blocking=accelerator.non_blocking)
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    def _note_step(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        """A step's records are split evenly, and the first ranks take those that are over."""
        info = self.loader._info()
        self.end_of_dataloader = after["epoch"] != before["epoch"]
        end = after["position"] + (info.records if self.end_of_dataloader else 0)
        each, over = divmod(min(end - before["position"], info.batch_size * info.world_size), info.world_size)
        replicas, rest = divmod(self._accelerator.num_processes, info.world_size)
        if rest or self._accelerator.process_index // replicas != info.rank:
            raise UsageError(
                f"the loader is rank {info.rank} of {info.world_size}, in Accelerate's process "
                f"{self._accelerator.process_index} of {self._accelerator.num_processes}\n"
                "  leave rank and world_size out, and give replicas=n for tensor parallelism"
            )
        self.counts = [0] * self._accelerator.num_processes
        self.counts[::replicas] = [each + (rank < over) for rank in range(info.world_size)]


class _Gatherer:
    """Stands in for `accelerator.gather_for_metrics`, which needs equal shapes and expects repeats only at the end."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        self._original = accelerator.gather_for_metrics

    def __call__(self, input_data: Any, use_gather_object: bool = False) -> Any:
        source = GradientState().active_dataloader
        if source is not None and not isinstance(source, Prepared):
            return self._original(input_data, use_gather_object=use_gather_object)
        if isinstance(input_data, Mapping) and (use_gather_object or not _holds_only_tensors(input_data)):
            return {name: self(value, use_gather_object) for name, value in input_data.items()}
        if use_gather_object or not _holds_only_tensors(input_data):
            parts = gather_object([list(input_data)])
            sizes = _sizes_to_keep([len(part) for part in parts], source)
            return [item for part, size in zip(parts, sizes, strict=True) for item in part[:size]]
        return recursively_apply(self._gather_tensor, input_data, source)

    def _gather_tensor(self, tensor: torch.Tensor, source: Prepared | None) -> torch.Tensor:
        gather = self._accelerator.gather
        if tensor.ndim == 0:
            return gather(tensor)
        sizes = gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
        parts = gather(pad_across_processes(tensor)).unflatten(0, (len(sizes), max(sizes)))
        return torch.cat([part[:size] for part, size in zip(parts, _sizes_to_keep(sizes, source), strict=True)])


def _holds_only_tensors(data: Any) -> bool:
    if isinstance(data, Mapping):
        return all(map(_holds_only_tensors, data.values()))
    return all(map(_holds_only_tensors, data)) if isinstance(data, list | tuple) else isinstance(data, torch.Tensor)


def _sizes_to_keep(sizes: list[int], source: Prepared | None) -> list[int]:
    """What has an item for each row loses those of filler rows and of further replicas. Anything else stays whole."""
    if source is None:
        return sizes
    info = source.loader._info()
    replicas = len(sizes) // info.world_size
    rows = [max(source.counts[process - process % replicas], 1) for process in range(len(sizes))]
    return source.counts if sizes in (rows, [info.batch_size] * len(sizes)) else sizes


def prepare(accelerator: Any, loader: Loader) -> Prepared:
    """Use the result in place of the loader. Inside a `for` over it, `accelerator.gather_for_metrics` gives each record
    once, in the loader's order. For a resume, give it to `accelerator.register_for_checkpointing`."""
    if not isinstance(loader, Loader):
        raise UsageError(f"prepare takes a tfrd.torch.Loader, not {loader!r:.200}")
    if not isinstance(accelerator.gather_for_metrics, _Gatherer):
        accelerator.gather_for_metrics = _Gatherer(accelerator)
    return Prepared(accelerator, loader)
