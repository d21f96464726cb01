"""One run of tasks through a DataLoader, whose workers are some batches ahead of the trainer.

The C loader is as far ahead as they are. So each task comes with the loader's place after it, and the pipeline keeps
the place of the last result that it handed over. A failure is raised in its turn, after every batch before it.
"""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.utils.data

from ._transform import Failure, Recipe, Task


class Place(NamedTuple):
    state: dict[str, Any]
    next_epoch: int


def _unchanged(result: Any) -> Any:
    return result


class Pipeline:
    def __init__(
        self, tasks: Iterator[tuple[Task, Place]], start: Place, recipe: Recipe, workers: int, pin_memory: bool
    ) -> None:
        self.place = start
        self.has_handed = False
        self._places: collections.deque[Place] = collections.deque()  # of the tasks that are under way
        self._arrived: list[Any] = []  # at most one result
        self._reading_error: Exception | None = None
        loader = torch.utils.data.DataLoader(
            recipe,
            batch_size=None,
            sampler=self._feed(tasks),
            num_workers=workers,
            collate_fn=_unchanged,
            pin_memory=pin_memory,
            generator=torch.Generator(),  # or the DataLoader would draw from the trainer's
        )
        self._results = iter(loader)

    def _feed(self, tasks: Iterator[tuple[Task, Place]]) -> Iterator[Task]:
        try:
            for task, place in tasks:
                self._places.append(place)
                yield task
        except Exception as error:
            self._reading_error = error

    def has_next(self) -> bool:
        """Waits for the next result, and raises it if it is a failure."""
        if not self._arrived:
            try:
                self._arrived.append(next(self._results))
            except StopIteration:
                if self._reading_error:
                    raise self._reading_error from None
                return False
        if isinstance(self._arrived[0], Failure):
            raise self._arrived[0].exception()
        return True

    def peek(self) -> Any:
        return self._arrived[0]

    def take(self) -> Any:
        self.place = self._places.popleft()
        self.has_handed = True
        return self._arrived.pop()

    def close(self) -> None:
        """A DataLoader's iterator ends its workers when it is dropped."""
        self._results = iter(())
