"""Finding the few pictures, among many, that are worth comparing with a given one."""

from collections.abc import Sequence

import numpy as np

from gloam.data.keypoints import SIDE, STEP, Keypoints
from gloam.data.neighbours import Neighbours

_CELL = SIDE / 5
_LEAST_VOTES = 3
_MOST_CANDIDATES = 6


class Shortlist:
    """An approximate-nearest-neighbour index of the pictures' keypoints."""

    def __init__(self, pictures: Sequence[Keypoints]) -> None:
        self._owners = np.repeat(np.arange(len(pictures)), [len(one.levels) for one in pictures])
        self._places = np.concatenate([one.places for one in pictures])
        self._levels = np.concatenate([one.levels for one in pictures])
        vectors, self._turned = map(np.concatenate, zip(*(one.folded() for one in pictures), strict=True))
        self._index = Neighbours(vectors) if len(vectors) else None

    def candidates(self, ours: Keypoints) -> list[tuple[int, bool]]:
        """The numbers of the likeliest pictures, each with whether it would be a mirror image."""
        if self._index is None or not len(ours.levels):
            return []
        vectors, turned = ours.folded()
        near = self._index.nearest(vectors)
        mirrored = self._turned[near] != turned
        # Each match votes for where our centre lies in the other picture. Chance matches scatter.
        places = np.where(mirrored[:, None], ours.mirrored().places, ours.places)
        scales = STEP ** (self._levels[near] - ours.levels)
        cells = np.round((self._places[near] - scales[:, None] * places) / _CELL).astype(int)
        ballots = np.ravel_multi_index(
            (self._owners[near], mirrored, cells[:, 0] % 32, cells[:, 1] % 32),
            (self._owners[-1] + 1, 2, 32, 32),
        )
        ballots, votes = np.unique(ballots, return_counts=True)
        ranked = ballots[np.argsort(-votes, kind="stable")][: np.count_nonzero(votes >= _LEAST_VOTES)]
        best = list(dict.fromkeys((ranked // 32**2).tolist()))[:_MOST_CANDIDATES]
        return [(one // 2, bool(one % 2)) for one in best]
