"""tfrd.keras.Tracker: a loader's state as of the last step that Keras has trained on."""

import collections
import copy
from collections.abc import Mapping
from typing import Any

import keras

from ._errors import UsageError


class Tracker(keras.callbacks.Callback):  # type: ignore[misc]
    """A callback for `fit`, to be listed before the one that saves. tf.data fetches ahead of the model, so the loader's
    own state would pass over batches that were never trained on.

    dataset: what tfrd.tensorflow.dataset returned. `fit` may be given that with `map` and `prefetch` applied.
    """

    def __init__(self, dataset: Any) -> None:
        super().__init__()
        if not hasattr(dataset, "_tfrd_listeners"):
            raise UsageError("a Tracker takes what tfrd.tensorflow.dataset returned, before any `map` or `prefetch`")
        self._loader, self._listeners = dataset.loader, dataset._tfrd_listeners
        self._state: dict[str, Any] = self._loader.state_dict()
        self._followed = self._loader._put_at
        self._fetched: collections.deque[dict[str, Any]] = collections.deque()  # the state after each untrained batch
        self._steps = 0  # of this epoch

    @property
    def epoch(self) -> int:
        """For `fit(initial_epoch=)`."""
        return int(self.state_dict()["epoch"])

    def _follow_loader(self) -> None:
        """A state or an epoch may be given to the loader itself."""
        if self._loader._put_at is not self._followed:
            self._state = self._followed = self._loader._put_at

    def state_dict(self) -> dict[str, Any]:
        self._follow_loader()
        return copy.deepcopy(self._state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)

    def _note_fetch(self) -> None:
        self._fetched.append(self._loader.state_dict())

    def on_train_begin(self, logs: Any = None) -> None:
        """Keras may have taken a batch to build the model with."""
        self._loader.load_state_dict(self.state_dict())
        self._fetched.clear()
        self._listeners[:] = [self._note_fetch]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """With steps_per_execution this comes once for several steps, and its count may pass the epoch's end."""
        self._follow_loader()
        for _ in range(min(batch + 1 - self._steps, len(self._fetched))):
            self._state = self._fetched.popleft()
        self._steps = batch + 1

    def on_train_end(self, logs: Any = None) -> None:
        self._listeners.clear()
