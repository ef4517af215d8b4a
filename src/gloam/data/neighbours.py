"""Approximate nearest neighbours, at an effort for each search that hardly grows with the index."""

import numpy as np

_TABLES = 12
_BITS = 32
_REACH = 3  # entries on each side of a vector's place in a table


class Neighbours:
    """Each table sorts the vectors by their sides of some random planes, so that alike ones lie close."""

    def __init__(self, vectors: np.ndarray) -> None:
        """`vectors` are (N, D) int8, all of about one length, and N is at least 1."""
        self._vectors = vectors
        # Seeded, and whole numbers, whose sums are exact: a resumed training must drop the same images.
        planes = np.random.default_rng(0).normal(0, 16, (_TABLES, vectors.shape[1], _BITS))
        self._planes = planes.round().astype(np.float32)
        self._centre = vectors.mean(0).round().astype(np.float32)
        self._tables = []
        for table in range(_TABLES):
            blocks = np.array_split(vectors, 1 + len(vectors) // 2**16)
            codes = np.concatenate([self._codes(block, table) for block in blocks])
            order = np.argsort(codes, kind="stable").astype(np.int32)
            self._tables.append((codes[order], order))

    def nearest(self, vectors: np.ndarray) -> np.ndarray:
        """(M,): for each of (M, D) vectors, the number of a near one in the index."""
        reach = np.arange(-_REACH, _REACH)
        found = np.hstack(
            [
                order.take(np.searchsorted(codes, self._codes(vectors, table))[:, None] + reach, mode="clip")
                for table, (codes, order) in enumerate(self._tables)
            ]
        )  # (M, tables * 2 * reach)
        products = self._vectors.take(found, 0).astype(np.float32) @ vectors[..., None].astype(np.float32)
        return found[np.arange(len(found)), products[..., 0].argmax(1)]

    def _codes(self, vectors: np.ndarray, table: int) -> np.ndarray:
        sides = (vectors - self._centre) @ self._planes[table] > 0  # (M, bits)
        return np.packbits(sides).view(">u4").astype(np.uint32)
