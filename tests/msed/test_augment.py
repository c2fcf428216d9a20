import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from forgery_core.framing import Framing
from forgery_core.localization import Example
from msed_jax.augment import Augmentation, training_window
from tests.data import lookalikes

UNCHANGED = {"mirror": 0, "min_scale": 1, "max_scale": 1, "blur": 0}


def window(example, framing, seed=0, **augmentation):
    return training_window(
        example, np.random.default_rng(seed), framing=framing, augmentation=Augmentation(**augmentation)
    )


def painted(height, width):
    mask = lookalikes.region("photo", (height, width))
    return Example("photo", lookalikes.photo("host", mask), mask)


@settings(max_examples=60)
@given(
    height=st.integers(48, 300),
    width=st.integers(48, 300),
    mode=st.sampled_from(["resize", "tile"]),
    seed=st.integers(0, 10**6),
)
def test_the_mask_follows_the_photo_and_padding_is_marked(height, width, mode, seed):
    drawn = window(painted(height, width), Framing(mode, 64), seed, turn=0.5, colour=0.1, paste=0.5)
    assert {name: plane.shape[:2] for name, plane in drawn.items()} == dict.fromkeys(drawn, (64, 64))
    assert (lookalikes.painted_region(drawn["image"]) != drawn["mask"]).mean() < 0.02
    assert np.array_equal(drawn["image"].any(-1), drawn["valid"])
    assert not drawn["mask"][~drawn["valid"]].any()


@settings(max_examples=60)
@given(
    height=st.integers(1, 9),
    width=st.integers(1, 3000),
    mode=st.sampled_from(["resize", "tile"]),
    seed=st.integers(0, 99),
)
def test_a_sliver_of_a_photo_still_gives_a_window(height, width, mode, seed):
    example = Example("sliver", np.full((height, width, 3), 9, np.uint8), np.ones((height, width), bool))
    drawn = window(example, Framing(mode, 32), seed)
    assert drawn["valid"].any()
    assert np.array_equal(drawn["mask"], drawn["valid"])


def test_an_unscaled_tile_is_the_photos_own_pixels():
    example = painted(40, 90)
    drawn = window(example, Framing("tile", 64), **UNCHANGED)
    assert any(np.array_equal(drawn["image"][:40], example.image[:, left : left + 64]) for left in range(27))
    assert drawn["valid"].sum() == 40 * 64


def test_pasting_adds_a_forgery_but_never_to_an_authentic_photo():
    forged, framing = painted(64, 64), Framing("tile", 64)
    assert window(forged, framing, paste=1, **UNCHANGED)["mask"].sum() > forged.mask.sum()
    authentic = Example("real", forged.image, np.zeros_like(forged.mask))
    assert np.array_equal(window(authentic, framing, paste=1, **UNCHANGED)["image"], authentic.image)
