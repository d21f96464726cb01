"""Runs a function as the ranks of a job. They are forked, so that a framework is imported only once."""

import os
import pickle
import tempfile
from pathlib import Path

import torch.multiprocessing
from support.daemon import free_port


def _as_rank(rank, count, port, folder, function, arguments):
    variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in variables.items()} if count > 1 else {})
    Path(folder, str(rank)).write_bytes(pickle.dumps(function(*arguments)))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


def run_ranks(count, function, *arguments):
    """Each rank's result."""
    with tempfile.TemporaryDirectory() as folder:
        settings = (count, free_port(), folder, function, arguments)
        torch.multiprocessing.start_processes(_as_rank, settings, count, start_method="fork")
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]
