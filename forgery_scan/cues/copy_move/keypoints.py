"""Finds turned, rescaled and mirrored copies by matching a photo's SIFT keypoints among themselves.

The matching is the generalised ratio test of Amerini et al. (2011).
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Complex, Float32, UInt8

from forgery_scan.cues.copy_move.proposal import SHORTEST_SHIFT, Proposal, moved

_TILE, _MARGIN = 1024, 96
_MOST_KEYPOINTS, _MOST_MATCHES, _ROWS_AT_ONCE = 6000, 1500, 1024
_CONTRAST = 0.008
_NEIGHBOURS, _RATIO, _STRICT_RATIO = 6, 0.78, 0.4
_FEWEST_MATCHES, _MOST_PROPOSALS = 4, 6
_TOLERANCE = 2.5  # In pixels.
_STRONGEST_SCALING = 3.0


class _Keypoints(NamedTuple):
    places: Complex[np.ndarray, " n"]
    frames: Complex[np.ndarray, " n"]
    """Each one's size and direction."""
    descriptors: Float32[np.ndarray, "n 128"]


def propose(grey: UInt8[np.ndarray, "height width"]) -> Iterator[Proposal]:
    found = _detect(grey)
    if len(found.places) > _FEWEST_MATCHES:
        for mirrored in (False, True):
            yield from itertools.islice(_clusters(found, mirrored), _MOST_PROPOSALS // (1 + mirrored))


def _detect(grey: UInt8[np.ndarray, "height width"]) -> _Keypoints:
    """Tile by tile, since SIFT's pyramid takes over 200 bytes for a pixel."""
    rows, columns = (
        list(itertools.pairwise(np.linspace(0, length, math.ceil(length / _TILE) + 1, dtype=int).tolist()))
        for length in grey.shape
    )
    sift = cv2.SIFT.create(_MOST_KEYPOINTS // (len(rows) * len(columns)) + 1, contrastThreshold=_CONTRAST)
    places, frames, descriptors = [], [], []
    for (top, bottom), (left, right) in itertools.product(rows, columns):
        y, x = max(top - _MARGIN, 0), max(left - _MARGIN, 0)
        points, described = sift.detectAndCompute(grey[y : bottom + _MARGIN, x : right + _MARGIN], None)
        for index, point in enumerate(points):
            if left <= x + point.pt[0] < right and top <= y + point.pt[1] < bottom:
                places.append(complex(x + point.pt[0], y + point.pt[1]))
                frames.append(point.size * np.exp(1j * math.radians(point.angle)))
                descriptors.append(described[index])
    histograms = np.array(descriptors, np.float32).reshape(-1, 128)
    # Threads find them in any order.
    order = np.lexsort((frames, places))[: 2 * _MOST_KEYPOINTS]
    roots = np.sqrt(histograms / (histograms.sum(1, keepdims=True) + 1e-6))
    return _Keypoints(np.array(places)[order], np.array(frames)[order], roots[order])


def _matches(found: _Keypoints, mirrored: bool) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of indices, the most alike first."""
    others = found.descriptors
    if mirrored:  # A mirror reverses a descriptor's rows and its gradients' directions.
        others = others.reshape(-1, 4, 4, 8)[:, ::-1][..., -np.arange(8)].reshape(-1, 128)
    x, y = found.places.real.astype(np.float32), found.places.imag.astype(np.float32)
    pairs = []
    for start in range(0, len(others), _ROWS_AT_ONCE):
        own = np.arange(start, min(start + _ROWS_AT_ONCE, len(others)))
        cosines = found.descriptors[own] @ others.T
        cosines[
            (np.abs(x[own, None] - x) < SHORTEST_SHIFT) & (np.abs(y[own, None] - y) < SHORTEST_SHIFT)
        ] = -1
        nearest, distances = [], []
        for _ in range(_NEIGHBOURS):
            nearest.append(cosines.argmax(1))
            distances.append(np.sqrt(np.maximum(1 - cosines[own - start, nearest[-1]], 0)))
            cosines[own - start, nearest[-1]] = -1
        # A keypoint with several copies stands out only against a neighbour that is further down the list.
        for rank in range(_NEIGHBOURS - 1):
            distinct = distances[rank] < _STRICT_RATIO * distances[-1]
            if rank < 2:
                distinct |= distances[rank] < _RATIO * distances[2]
            pairs.append(np.column_stack([own, nearest[rank], distances[rank]])[distinct])
    table = np.vstack(pairs)
    first, second = table[table[:, 2].argsort(kind="stable")[:_MOST_MATCHES], :2].astype(int).T
    return first, second


def _clusters(found: _Keypoints, mirrored: bool) -> Iterator[Proposal]:
    """Each match implies a transform. The one that most others agree with is fitted to them, and so on."""
    first, second = _matches(found, mirrored)
    here, there, frames = found.places[first], found.places[second], found.frames[first]
    seen, frames = (here.conj(), frames.conj()) if mirrored else (here, frames)
    turns = found.frames[second] / frames
    apart = seen - seen[:, None]
    misses = np.abs(there - there[:, None] - turns[:, None] * apart)
    agree = (misses < _TOLERANCE + 0.15 * np.abs(apart)) & (np.abs(turns / turns[:, None] - 1) < 0.35)
    starts, ends = (np.column_stack([places.real, places.imag]) for places in (here, there))
    for _ in range(3 * _MOST_PROPOSALS):
        if agree.sum(1).max(initial=0) < _FEWEST_MATCHES:
            return
        used = agree[agree.sum(1).argmax()].copy()
        affine, _ = cv2.estimateAffine2D(starts[used], ends[used], ransacReprojThreshold=_TOLERANCE)
        if affine is not None and _is_plausible(affine):
            fits, reversed_fits = (
                np.hypot(*(moved(one, affine) - other).T) < _TOLERANCE
                for one, other in ((starts, ends), (ends, starts))
            )
            points = np.unique(starts[fits & used].round(), axis=0)
            if len(points) >= _FEWEST_MATCHES:
                yield Proposal(affine, points)
                used = fits | reversed_fits
        agree[used], agree[:, used] = False, False


def _is_plausible(affine: np.ndarray) -> bool:
    if not np.isfinite(affine).all():
        return False
    most, least = np.linalg.svd(affine[:, :2], compute_uv=False)
    return least > 1 / _STRONGEST_SCALING and most < min(_STRONGEST_SCALING, 2 * least)
