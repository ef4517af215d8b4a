"""Laying one picture over another, and measuring how much of the two then agrees."""

from collections.abc import Iterator

import cv2
import numpy as np

from gloam.data.keypoints import SIDE, Keypoints

_LEAST_INLIERS = 10
_SLACK = 4  # pixels
_MOST_ZOOM = 4
_MOST_STRETCH = 1.6
_LEAST_OVERLAP = 0.5  # of the picture that shows less
_LEAST_SHADING = 0.7
_WINDOW = (7, 7)
_LEAST_VARIANCE = 0.25  # of a window with any detail, in grey levels squared
_LEAST_CORRELATION = 0.5
_MOST_DETAIL = 2  # grey levels, so that a bright caption does not outweigh what lies beside it


def transforms(ours: Keypoints, theirs: Keypoints) -> Iterator[np.ndarray]:
    """(2, 3) affine maps from our places to theirs, on each of which many keypoints agree."""
    products = ours.vectors() @ theirs.vectors().T
    nearest = products.argmax(1)
    mutual = products.argmax(0)[nearest] == np.arange(len(nearest))
    sources, targets = ours.places[mutual], theirs.places[nearest[mutual]]
    for _ in range(2):  # the first may fit only a watermark
        if len(sources) < _LEAST_INLIERS:
            return
        # OpenCV seeds this RANSAC afresh at each call.
        rough, inliers = cv2.estimateAffinePartial2D(
            sources, targets, ransacReprojThreshold=_SLACK, maxIters=300, refineIters=0
        )
        if rough is None or inliers.sum() < _LEAST_INLIERS:
            return
        transform, fits = rough, inliers.ravel().astype(bool)
        rows = np.column_stack([sources, np.ones(len(sources))])
        for _ in range(3):  # a free fit takes in more keypoints of a stretched copy at each round
            transform = np.linalg.lstsq(rows[fits], targets[fits])[0].T
            fits = fits | (np.linalg.norm(rows @ transform.T - targets, axis=1) < _SLACK)
        most, least = np.linalg.svd(transform[:, :2], compute_uv=False)
        if least > 1 / _MOST_ZOOM and most < min(_MOST_ZOOM, _MOST_STRETCH * least):
            yield transform
        sources, targets = sources[~fits], targets[~fits]


def laid_over(ours: np.ndarray, theirs: np.ndarray, transform: np.ndarray) -> float:
    """The `agreement` of two (H, W) thumbnails where `transform` makes them overlap, or 0 for a misfit."""
    matrix = np.linalg.inv(_to_places(theirs)) @ np.vstack([transform, (0, 0, 1)]) @ _to_places(ours)
    if abs(np.linalg.det(matrix)) > 1:  # shrink the finer one, since the other lacks its detail
        ours, theirs, matrix = theirs, ours, np.linalg.inv(matrix)
    area = abs(np.linalg.det(matrix))
    size = theirs.shape[::-1]
    inside = cv2.warpAffine(np.ones_like(ours), matrix[:2], size, flags=cv2.INTER_NEAREST).astype(bool)
    if inside.sum() < _LEAST_OVERLAP * min(theirs.size, area * ours.size):
        return 0
    smooth = cv2.GaussianBlur(ours.astype(np.float32), (0, 0), 0.4 / area**0.5)
    warped = cv2.warpAffine(smooth, matrix[:2], size, borderMode=cv2.BORDER_REPLICATE)
    # One disc on a plain ground is like any other in its detail, but the grounds are shaded differently.
    if faint_likeness(_slopes(warped)[:, inside], _slopes(theirs)[:, inside]) < _LEAST_SHADING:
        return 0
    return agreement(warped, theirs, inside) or 0


def faint_likeness(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The correlation of two arrays of edges, in which the strongest count no more than middling ones."""

    def levelled(edges: np.ndarray) -> np.ndarray:
        limit = max(float(np.median(np.abs(edges))), 1e-4)
        edges = edges.ravel().clip(-limit, limit)
        return edges / max(float(np.linalg.norm(edges)), 1e-9)

    return float(levelled(ours) @ levelled(theirs))


def agreement(ours: np.ndarray, theirs: np.ndarray, inside: np.ndarray | bool = True) -> float | None:
    """The share of the area with detail in which two (H, W) thumbnails correlate; None if there is none.

    Each place counts the same, so a watermark counts for its area, however bright it is.
    """
    a, b = _detail(ours), _detail(theirs)
    aa, bb, ab = (cv2.blur(product, _WINDOW) for product in (a * a, b * b, a * b))
    detailed = inside & (np.maximum(aa, bb) > _LEAST_VARIANCE)
    alike = ab > _LEAST_CORRELATION * np.sqrt(np.abs(aa * bb)) + 1e-3
    return float(alike[detailed].mean()) if detailed.any() else None


def _detail(thumbnail: np.ndarray) -> np.ndarray:
    grey = thumbnail.astype(np.float32)
    detail = cv2.GaussianBlur(grey, (5, 5), 0.7) - cv2.GaussianBlur(grey, (7, 7), 1.5)
    return detail.clip(-_MOST_DETAIL, _MOST_DETAIL)


def _slopes(thumbnail: np.ndarray) -> np.ndarray:
    """(2, H, W): the broad shading, across and down."""
    smooth = cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), 1.5)
    return np.stack([cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)])


def _to_places(thumbnail: np.ndarray) -> np.ndarray:
    """(3, 3): from the thumbnail's pixels to the places of keypoints."""
    height, width = thumbnail.shape
    scale = SIDE / max(height, width)
    return np.array([[scale, 0, scale * (1 - width) / 2], [0, scale, scale * (1 - height) / 2], [0, 0, 1]])
