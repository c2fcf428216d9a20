"""Links the versions of one photo: copies that were cropped, rescaled, mirrored, recompressed or edited.

Each thumbnail has a few hundred ORB descriptors. Two versions share some 32-bit word of several of those,
which one sort for each word finds. Only such pairs are matched, and then compared pixel by pixel.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import scipy  # It loads its parts on first use, which spares the scan of one photo 0.15 s.

from forgery_scan.report.index import Row
from forgery_scan.report.pictures import THUMBNAIL

KEYPOINTS = "keypoints.bin"
"""Beside each thumbnail. It is only a cache."""

_KEYPOINT = np.dtype([("words", "<u4", 8), ("place", "<f2", 2), ("mirrored", "u1")])
_SIDE, _PER_VIEW, _PATCH = 320, 200, 21
_MOST_KEYPOINTS = 2 * _PER_VIEW  # Of the thumbnail and its mirror image.
_NEIGHBOURS = 3  # In a crowd of equal words each is paired with the next few, so that time stays linear.
_LEAST_VOTES, _MOST_CANDIDATES = 3, 4
_FARTHEST_MATCH, _LEAST_MATCHES = 56, 8
_TILE, _FLAT, _ALIKE = 16, 4, 0.7
_LEAST_TILES, _LEAST_ALIKE_SHARE = 8, 0.5
_LEAST_OVERLAP = 0.5  # Of the smaller picture.


def groups(root: Path, rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of each photo that has several in the report at `root`, largest first."""
    if len(rows := [row for row in rows if not row.error]) < 2:
        return []
    linked, firsts = scipy.cluster.hierarchy.DisjointSet(range(len(rows))), dict[object, int]()
    for place, row in enumerate(rows):
        linked.merge(firsts.setdefault((row.sha256, row.page_number), place), place)
    distinct, folders = list(firsts.values()), [root / row.folder for row in rows]
    if len(distinct) > 1:
        for pair in candidates(len(distinct), lambda index: _keypoints(folders[distinct[index]])["words"]):
            one, other = (distinct[index] for index in pair)
            if not linked.connected(one, other) and _same_photo(folders[one], folders[other]):
                linked.merge(one, other)
    return [
        sorted((rows[place] for place in group), key=lambda row: -(row.width or 0) * (row.height or 0))
        for group in sorted(sorted(group) for group in linked.subsets() if len(group) > 1)
    ]


def candidates(count: int, words_of: Callable[[int], np.ndarray]) -> list[tuple[int, int]]:
    """At most a few pairs for each photo, those with the most words in common first.

    Each photo's words are asked for eight times, so that only an eighth of all of them is in memory.
    """
    votes, table = [], np.empty((count * _MOST_KEYPOINTS, 2), "<u4")
    for word in range(8):
        end = 0
        for photo in range(count):
            start, end = end, end + len(own := words_of(photo)[:_MOST_KEYPOINTS, word])
            table[start:end, 0], table[start:end, 1] = photo, own
        table[:end].view("<u8").sort(axis=0)  # By word, and then by photo.
        photos, words = table[:end].T
        for step in range(1, _NEIGHBOURS + 1):
            shared = (words[step:] == words[:-step]) & (photos[step:] != photos[:-step])
            votes.append(photos[:-step][shared].astype(np.int64) * count + photos[step:][shared])
    pairs, tally = np.unique(np.concatenate(votes), return_counts=True)
    enough = tally >= _LEAST_VOTES
    taken, chosen = [0] * count, []
    for pair in pairs[enough][np.argsort(-tally[enough], kind="stable")].tolist():
        one, other = divmod(pair, count)
        if min(taken[one], taken[other]) < _MOST_CANDIDATES:
            chosen.append((one, other))
            taken[one] += 1
            taken[other] += 1
    return chosen


def _keypoints(folder: Path) -> np.ndarray:
    with contextlib.suppress(OSError, ValueError):
        stored = (folder / KEYPOINTS).read_bytes()
        if len(found := np.frombuffer(stored, _KEYPOINT, offset=4)) == int.from_bytes(stored[:4]):
            return found
    if (grey := _thumbnail(folder)) is None:
        return np.empty(0, _KEYPOINT)
    orb = cv2.ORB.create(_PER_VIEW, nlevels=7, edgeThreshold=_PATCH - 4, patchSize=_PATCH, fastThreshold=8)
    rows = []
    for mirrored, view in enumerate((grey, cv2.flip(grey, 1)) if min(grey.shape) > 2 * _PATCH else ()):
        points, descriptors = orb.detectAndCompute(view, None)
        rows += [(descriptors[n].view("<u4"), point.pt, mirrored) for n, point in enumerate(points)]
    found = np.array(rows, _KEYPOINT)
    with contextlib.suppress(OSError):
        (folder / KEYPOINTS).write_bytes(len(found).to_bytes(4) + found.tobytes())
    return found


def _thumbnail(folder: Path) -> np.ndarray | None:
    """None if it is damaged, which the next scan of its photo mends."""
    try:
        grey = cv2.imdecode(np.fromfile(folder / THUMBNAIL, np.uint8), cv2.IMREAD_GRAYSCALE)
    except (OSError, cv2.error):
        return None
    if grey is None:
        return None
    return cv2.resize(grey, [max(1, round(side * _SIDE / max(grey.shape))) for side in grey.shape[::-1]])


@functools.lru_cache(2**16)  # A folder is named after its contents, and the index is rebuilt often.
def _same_photo(one: Path, other: Path) -> bool:
    ours, both = _keypoints(one), _keypoints(other)
    ours = ours[ours["mirrored"] == 0]
    if (target := _thumbnail(one)) is None or (source := _thumbnail(other)) is None:
        return False
    for mirrored, view in enumerate((source, cv2.flip(source, 1))):
        transform = _transform(both[both["mirrored"] == mirrored], ours)
        if transform is not None and _look_alike(view, target, transform):
            return True
    return False


def _transform(sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    if min(len(sources), len(targets)) < _LEAST_MATCHES:
        return None
    descriptors = (np.ascontiguousarray(one["words"]).view(np.uint8) for one in (sources, targets))
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(*descriptors)
    pairs = np.array([(one.queryIdx, one.trainIdx) for one in matches if one.distance <= _FARTHEST_MATCH])
    if len(pairs) < _LEAST_MATCHES:
        return None
    starts, ends = (
        sources["place"][pairs[:, 0]].astype(np.float32),
        targets["place"][pairs[:, 1]].astype(np.float32),
    )
    transform, inliers = cv2.estimateAffine2D(starts, ends, ransacReprojThreshold=2.5, maxIters=300)
    return transform if transform is not None and inliers.sum() >= _LEAST_MATCHES else None


def _look_alike(source: np.ndarray, target: np.ndarray, transform: np.ndarray) -> bool:
    """Whether most of what both show is the same. A shared logo or caption matches keypoints too."""
    if not 1 / 25 < (area := np.linalg.det(transform[:, :2])) < 25:
        return False
    if area > 1:  # In the frame of the coarser one.
        source, target, transform = target, source, cv2.invertAffineTransform(transform)
    source = cv2.GaussianBlur(source.astype(np.float32), (0, 0), 1.2 * max(area, 1 / area) ** 0.5)
    laid = cv2.warpAffine(source, transform, target.shape[::-1], borderValue=np.nan)
    if np.isfinite(laid).sum() < _LEAST_OVERLAP * min(target.size, source.size * min(area, 1 / area)):
        return False
    rows, columns = (side // _TILE for side in target.shape)
    a, b = (
        plane[: rows * _TILE, : columns * _TILE]
        .reshape(rows, _TILE, columns, _TILE)
        .swapaxes(1, 2)
        .reshape(-1, _TILE**2)
        for plane in (laid, cv2.GaussianBlur(target.astype(np.float32), (0, 0), 1.2))
    )
    a, b = (tiles - tiles.mean(1, keepdims=True) for tiles in (a, b))
    telling = np.maximum(a.std(1), b.std(1)) > _FLAT  # False outside the overlap, where it is NaN.
    alike = telling & ((a * b).mean(1) > _ALIKE * a.std(1) * b.std(1))
    return bool(alike.sum() >= max(_LEAST_TILES, _LEAST_ALIKE_SHARE * telling.sum()))
