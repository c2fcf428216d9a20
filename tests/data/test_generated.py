"""The generator and the demo set."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from forgery_core.errors import UserError
from forgery_core.images import read_image
from forgery_data.generated import demo, edits
from forgery_data.generated.forge import forge
from forgery_data.generated.regions import random_region
from tests.data import lookalikes
from tests.data.reading import read

PHOTOS = {name: Image.fromarray(lookalikes.photo(name, size=(90, 120)) * 4) for name in "abc"}
FLAT = {name: Image.new("RGB", (200, 200), "grey") for name in "ab"}


def generate(kind, photos, size, seed):
    sample = forge("sample", kind, photos, size, np.random.default_rng(seed))
    return read_image(sample.encoded_image, upright=False), sample.mask


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sampled_from(["splice", "copy-move", "removal"]), st.integers(32, 97), st.integers(0, 2**32))
def test_the_mask_is_exactly_what_differs_from_the_host(kind, size, seed):
    host, _ = generate("authentic", PHOTOS, size, seed)
    forgery, mask = generate(kind, PHOTOS, size, seed)
    changed = (host != forgery).any(axis=-1)
    assert not changed[~mask].any()
    assert changed[mask].mean() > 0.95
    assert 0.05 <= mask.mean() <= 0.30


@pytest.mark.parametrize("kind", ["splice", "copy-move", "removal"])
@pytest.mark.parametrize("seed", range(6))
def test_each_edit_changes_the_noise_even_in_a_flat_scene(kind, seed):
    image, mask = generate(kind, FLAT, 96, seed)
    steps = np.abs(np.diff(image.astype(float), axis=1)).mean(axis=-1)
    ratio = steps[mask[:, 1:] & mask[:, :-1]].mean() / steps[~mask[:, 1:] & ~mask[:, :-1]].mean()
    assert not 0.7 < ratio < 1.5


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2**32))
def test_copying_and_removing_invent_no_colour(seed):
    rng, host = np.random.default_rng(seed), np.full((49, 49, 3), 200, np.uint8)
    region = random_region(49, rng)
    assert (edits.copy_move(host, region, rng)[region] == 200).all()
    assert (edits.removal(np.where(region[..., None], 0, host), region) == 200).all()


def test_the_demo_tests_on_unseen_photos_and_grows_without_changing(tmp_path):
    few, more = (read(tmp_path, "demo", count=count, size=32) for count in (5, 60))
    everything = [name for names in demo.PHOTOS.values() for name in names]
    assert len(everything) == len(set(everything))
    for name, sample in more.samples.items():
        assert sample.host in demo.PHOTOS[more.side[name]]
    assert len({(more.side[name], sample.kind) for name, sample in more.samples.items()}) == 3 * 4
    assert all(
        sample.encoded_image == more.samples[name].encoded_image for name, sample in few.samples.items()
    )


@pytest.mark.parametrize("fields", [{"count": 0}, {"count": 10**9}, {"size": 8}, {"size": 10**5}])
def test_the_demo_refuses_absurd_amounts(tmp_path, fields):
    with pytest.raises(UserError, match=r"Set --config\.data\.(count|size) from"):
        read(tmp_path, "demo", **fields)
