"""How far a run has come, and where it must end."""

import threading
from collections.abc import Iterable


class Halted(Exception):
    pass


class Pace:
    """Keeps two models on the same frame, so that a stop leaves results that can be compared."""

    def __init__(self, models: Iterable[str], last_frame: int | None) -> None:
        self.last_frame = last_frame
        self.done, self.total = 0, 0
        self.abandoned = False
        self._reached = dict.fromkeys(models, 0)  # of those still at work
        self._moved = threading.Condition()

    def reach(self, model: str, frame: int, total: int | None) -> None:
        """The `progress` of a model's job."""
        with self._moved:
            self._reached[model], self.total = frame, max(total or 0, frame)
            self._moved.notify_all()
            self._moved.wait_for(lambda: self.abandoned or min(self._reached.values()) >= frame)
            self.done = max(self.done, frame)
            if self.abandoned or (frame == self.last_frame and frame != total):
                raise Halted

    def leave(self, model: str) -> None:
        with self._moved:
            del self._reached[model]
            self._moved.notify_all()

    def stop(self) -> None:
        """At the first frame that no model has passed."""
        with self._moved:
            if self._reached:
                following = max(self._reached.values()) + 1
                self.last_frame = min(following, self.last_frame or following)

    def abandon(self) -> None:
        with self._moved:
            self.abandoned = True
            self._moved.notify_all()
