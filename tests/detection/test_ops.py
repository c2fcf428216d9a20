"""Properties of the pure functions, against plain loops."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detection import boxes as box_ops
from detection.faster_rcnn.loss import Matches, Truth, match, sample
from detection.nms import nms
from detection.resizing import Resizing, as_torchvision, as_transformers, bilinear
from detection.roi_align import pyramid_roi_align, roi_align
from forgery_core.layers import cpu

seeds = st.integers(0, 2**31)


def random_boxes(rng, count, scene=100, longest=60):
    corners = rng.uniform(0, scene, (count, 2))
    return np.float32(np.hstack([corners, corners + rng.uniform(1, longest, (count, 2))]))


@given(seeds)
@settings(max_examples=20)
def test_iou_is_the_share_of_pixels_that_whole_boxes_have_in_common(seed):
    boxes = random_boxes(np.random.default_rng(seed), 6, 20, 20).round()
    painted = np.zeros((6, 41, 41), bool)
    for mask, (left, top, right, bottom) in zip(painted, boxes.astype(int), strict=True):
        mask[top:bottom, left:right] = True
    shared, either = (join(painted[:, None], painted).sum((2, 3)) for join in (np.logical_and, np.logical_or))
    np.testing.assert_allclose(box_ops.iou(boxes, boxes), shared / either, atol=1e-6)


def test_empty_boxes_overlap_nothing():
    assert box_ops.iou(np.zeros((1, 4)), np.array([[0, 0, 0, 0], [0, 0, 2, 2.0]])).tolist() == [[0, 0]]


@given(seeds)
@settings(max_examples=20)
def test_decoding_undoes_encoding_and_clipping_stays_inside(seed):
    boxes, references = random_boxes(np.random.default_rng(seed), 40).reshape(2, 20, 4)
    np.testing.assert_allclose(
        box_ops.decode(box_ops.encode(boxes, references), references), boxes, atol=1e-3
    )
    assert np.isfinite(box_ops.decode(np.full((20, 4), 1e4), references)).all()
    clipped = box_ops.clip(boxes - 20, np.array([50, 70]))
    np.testing.assert_array_equal(clipped, np.clip(boxes - 20, 0, [70, 50, 70, 50]))


@functools.partial(jax.jit, static_argnames="limit")
def jitted_nms(boxes, scores, threshold, groups, limit):
    return nms(boxes, scores, threshold, limit=limit, groups=groups)


@given(seeds, st.sampled_from([0.0, 0.3, 0.7]), st.sampled_from([7, 400]), st.integers(1, 4), st.floats(0, 1))
@settings(max_examples=30)
def test_nms_is_the_greedy_loop(seed, threshold, limit, group_count, padded_share):
    rng = np.random.default_rng(seed)
    boxes, groups = random_boxes(rng, 300), rng.integers(group_count, size=300)
    scores = np.where(rng.random(300) < padded_share, -np.inf, rng.normal(size=300).round(1))  # With ties.
    overlaps, expected = np.asarray(box_ops.iou(boxes, boxes)), []
    for index in np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]:
        if not any(overlaps[index, kept] > threshold and groups[index] == groups[kept] for kept in expected):
            expected.append(index)
    kept, valid = jitted_nms(boxes, scores, threshold, groups, limit)
    assert np.asarray(kept)[valid].tolist() == expected[:limit]


@pytest.mark.parametrize("limit", [7, 400])
def test_nms_is_the_same_where_it_may_not_stop_early(monkeypatch, limit):
    lefts = np.arange(300, dtype=np.float32)  # A chain takes the most rounds.
    boxes = np.stack([lefts, 0 * lefts, lefts + 2, 0 * lefts + 1], axis=1)
    scores = np.where(lefts < 200, -lefts, -np.inf)
    early = nms(boxes, scores, 0.3, limit=limit)
    monkeypatch.setattr(cpu, "may_nest_collectives", lambda: False)
    np.testing.assert_array_equal(nms(boxes, scores, 0.3, limit=limit), early)


def test_nms_keeps_every_other_box_of_a_long_chain_and_takes_no_boxes():
    lefts = np.arange(300, dtype=np.float32)
    boxes = np.stack([lefts, 0 * lefts, lefts + 2, 0 * lefts + 1], axis=1)
    kept, valid = jitted_nms(boxes, -lefts, 0.3, np.zeros(300, int), 400)
    assert np.asarray(kept)[valid].tolist() == list(range(0, 300, 2))
    assert not nms(np.zeros((0, 4)), np.zeros(0), 0.5, limit=3)[1].any()


@given(seeds)
@settings(max_examples=10)
def test_roi_align_reads_a_ramp_at_the_centre_of_each_bin(seed):
    boxes = random_boxes(np.random.default_rng(seed), 5, 60, 50) + np.float32([0, 0, 4, 4])
    ramps = np.stack(np.meshgrid(np.arange(40.0), np.arange(30.0)), axis=-1)
    pooled = roi_align(ramps, boxes, stride=4, size=3)
    centres = (boxes[:, None, :2] + box_ops.sides(boxes)[:, None] * (np.arange(3)[:, None] + 0.5) / 3) / 4
    np.testing.assert_allclose(pooled[:, 0, :, 0], centres[..., 0], atol=1e-4)
    np.testing.assert_allclose(pooled[:, :, 0, 1], centres[..., 1], atol=1e-4)


def test_roi_align_is_zero_far_outside_and_its_gradient_shares_out_each_output():
    features, boxes = np.ones((8, 8, 1), np.float32), np.float32([[1, 1, 5, 6], [20, 20, 30, 30]])
    pooled = functools.partial(roi_align, boxes=boxes, stride=1, size=2)
    assert pooled(features).sum((1, 2, 3)).tolist() == pytest.approx([4, 0])
    assert jax.grad(lambda features: pooled(features).sum())(features).sum() == pytest.approx(4)


def test_a_box_reads_the_level_for_its_size_and_nothing_past_that_levels_extent():
    levels = [np.full((256 >> index, 256 >> index, 1), index, np.float32) for index in range(4)]
    boxes = np.float32([[0, 0, side, side] for side in (10, 111, 112, 224, 447, 448, 1000)])
    assert pyramid_roi_align(levels, boxes, stride=4, size=1).ravel().tolist() == [0, 0, 1, 2, 2, 3, 3]

    features, boxes = np.random.default_rng(0).random((9, 9, 2)), np.float32([[2, 1, 8, 8]])
    within = pyramid_roi_align([features], boxes, stride=1, size=3, extents=np.array([[5, 7]]))
    np.testing.assert_allclose(within, roi_align(features[:5, :7], boxes, stride=1, size=3), atol=1e-6)


def test_matching_ignores_the_unclear_and_rescues_a_box_that_nothing_fits():
    truth = Truth(np.float32([[0, 0, 10, 10], [50, 50, 52, 52], [20, 20, 30, 30]]), np.array([1, 2, 0]))
    candidates = np.float32(
        [[0, 0, 10, 9], [0, 0, 10, 5], [45, 45, 60, 60], [20, 20, 30, 30], [0, 0, 10, 10]]
    )
    matches = match(candidates, np.arange(5) < 4, truth, low=0.3, high=0.7, rescue=True)
    assert matches.positive.tolist() == [True, False, True, False, False]
    assert matches.negative.tolist() == [False, False, False, True, False]
    assert matches.nearest[2] == 1


@given(seeds, st.integers(0, 20), st.integers(0, 20))
@settings(max_examples=20)
def test_sampling_takes_positives_up_to_their_share_and_fills_with_negatives(seed, positives, negatives):
    kinds = np.random.default_rng(seed).permutation(
        [1] * positives + [0] * negatives + [-1] * (50 - positives - negatives)
    )
    drawn = sample(
        Matches(kinds, kinds == 1, kinds == 0), jax.random.key(seed), count=16, positive_share=0.25
    )
    indices, taken = np.asarray(drawn.indices)[drawn.valid], min(positives, 4)
    assert sorted(kinds[indices]) == [0] * min(negatives, 16 - taken) + [1] * taken
    assert len(set(indices)) == len(indices)


@pytest.mark.parametrize("resize", [as_torchvision, as_transformers])
def test_photos_of_any_shape_fit_one_of_seven_canvases(resize):
    resizing, canvases = Resizing(96, 160), set()
    sizes = [(1, 1), (1, 900), (900, 2), (96, 161), *np.random.default_rng(0).integers(20, 300, (200, 2))]
    for size in sizes:
        resized = resize(np.zeros((*size, 3), np.uint8), resizing).shape[:2]
        canvas = resizing.canvas(*resized)
        assert all(1 <= side <= room for side, room in zip(resized, canvas, strict=True))
        assert min(resized) >= 95 or max(resized) >= 159 or resized == tuple(size)
        canvases.add(canvas)
    assert len(canvases) <= 7


@pytest.mark.parametrize("shape", [(7, 40), (30, 9)])
def test_bilinear_resizing_is_jaxs_without_smoothing(shape):
    photo = np.random.default_rng(0).integers(256, size=(17, 23, 3), dtype=np.uint8)
    expected = jax.image.resize(np.float32(photo), (*shape, 3), "bilinear", antialias=False)
    np.testing.assert_allclose(bilinear(photo, *shape), expected, atol=2e-3)
