"""What the frameworks around a loader say of its job. Nothing here imports one: each is asked only if it is loaded."""

import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ._errors import DataWarning, UsageError

_LIGHTNING_TRAINERS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_LIGHTNING_COMBINERS = ("lightning.pytorch.utilities.combined_loader", "pytorch_lightning.utilities.combined_loader")


def _callers_in(*modules: str) -> Iterator[FrameType]:
    """The running functions of those modules, innermost first."""
    frame = sys._getframe() if any(module in sys.modules for module in modules) else None
    while frame:
        if frame.f_globals.get("__name__") in modules:
            yield frame
        frame = frame.f_back


def lightning_trainer() -> Any:
    """The Trainer that is calling us, or None. Lightning tells a loader nothing, and has no global to ask."""
    trainers = (frame.f_locals.get("self") for frame in _callers_in(*_LIGHTNING_TRAINERS))
    return next((trainer for trainer in trainers if hasattr(trainer, "fit_loop")), None)


def is_lightning_saving() -> bool:
    """Whether Lightning is calling for the states of a checkpoint."""
    return any(frame.f_code.co_name == "_state_dicts" for frame in _callers_in(*_LIGHTNING_COMBINERS))


def _jax_is_up() -> bool:
    """Asking JAX for its processes any earlier would start it, and jax.distributed.initialize would then fail."""
    distributed, bridge = sys.modules.get("jax.distributed"), sys.modules.get("jax._src.xla_bridge")
    if distributed and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return True
    return bool(bridge and bridge.backends_are_initialized() and bridge.process_count() > 1)  # as on a TPU pod


def place(has_replicas: bool) -> tuple[int, int]:
    """The rank and the world size, or zeros if no framework knows."""
    # A Trainer outranks the process group, which is still up when a Trainer of one device follows one of several.
    if trainer := lightning_trainer():
        shares = None if has_replicas else trainer.distributed_sampler_kwargs
        return (shares["rank"], shares["num_replicas"]) if shares else (trainer.global_rank, trainer.world_size)
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if _jax_is_up():
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()
    return 0, 0


def dataloader_worker() -> Any:
    """PyTorch's description of this process, if it is a DataLoader's worker."""
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None


def is_under_accelerate() -> bool:
    """Whether one of Accelerate's DataLoaders is calling, which would shard what it is given."""
    return any(_callers_in("accelerate.data_loader"))


def is_keras_predicting() -> bool:
    trainers = (f"keras.src.backend.{backend}.trainer" for backend in ("tensorflow", "jax", "torch"))
    return any(frame.f_code.co_name == "predict" for frame in _callers_in(*trainers))


def refuse_second_sharding(world_size: int) -> None:
    if world_size > 1:
        raise UsageError(
            f"this loader already gives each of {world_size} ranks its share, and Accelerate would shard that again\n"
            "  with Transformers, use tfrd.transformers.Trainer in place of transformers.Trainer\n"
            "  with Accelerate, use tfrd.accelerate.prepare(accelerator, loader), and no DataLoader"
        )


def warn_of_repeats_in_workers(finds_rank: bool, rank: int, world_size: int) -> None:
    """A loader in a DataLoader's worker is right only if its rank tells the workers apart."""
    worker = dataloader_worker()
    if not worker or worker.num_workers == 1:
        return
    ranks_a_worker, rest = divmod(world_size, worker.num_workers)
    if finds_rank or rest or worker.id not in (rank % worker.num_workers, rank // ranks_a_worker):
        warnings.warn(
            f"a loader runs in each of a DataLoader's {worker.num_workers} workers, and unless their sources differ "
            "each repeats the same records\n"
            "  use tfrd.torch.Loader(..., transform=, workers=) in place of the DataLoader,\n"
            "  or give each worker a rank of its own",
            DataWarning,
            stacklevel=3,
        )
