"""The wild set's reader, the pool of photos, their twins, and the fresh samples that are made of them."""

import collections
import pickle

import cv2
import grain
import jax
import numpy as np
import pytest
import skimage.data
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from forgery_core.errors import UserError
from forgery_core.localization import Example
from forgery_data import prepared
from forgery_data.generated import autoencoders, pool, twins
from forgery_data.generated.inpainting import add_object, inpaint
from forgery_data.generated.originals import find_originals, wild_originals
from forgery_data.generated.regions import grown
from forgery_data.generated.shots import Shot
from forgery_data.generated.stream import DRAWN, FORGED, SOURCE, Stream
from forgery_data.spec import DataSpec, SampleSpec
from msed_jax.mixture import Mixture


def scene(seed, height=90, width=120):
    coarse = np.random.default_rng(seed).integers(256, size=(15, 20, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def square(height=90, width=120):
    mask = np.zeros((height, width), bool)
    mask[20:55, 30:65] = True
    return mask


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    files = {f"photos/train/web/{number}.JPG": scene(number) for number in range(6)}
    files |= {f"objects/web/{number}.png": square() for number in range(3)}
    files |= {
        "photos/train/dreambooth/large.jpg": scene(6, 1000, 2100),
        "photos/train/web/tiny.png": scene(7, 20, 20),
        "photos/validation/camera/a.jpg": scene(8),
        "edits/train/lama-removal/images/a.png": scene(9),
        "edits/train/lama-removal/masks/a.png": square(),
        "edits/train/sd-inpaint/images/a.png": scene(12),
        "edits/train/sd-inpaint/masks/a.png": square(),
        "edits/test/magicbrush/images/a.png": scene(10, 128, 128),
        "edits/test/magicbrush/masks/a.png": square(128, 128),
        "edits/test/magicbrush/originals/a.jpg": scene(10, 64, 64),
        "edits/test/battles/images/a.jpg": scene(11),
    }
    files["edits/test/magicbrush/images/a.png"][-2:] = 255, 0, 255
    folder = tmp_path_factory.mktemp("raw")
    for name, pixels in files.items():
        (folder / "wild" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "wild" / name)
    return folder


@pytest.fixture(scope="module")
def photos(raw):
    return pool.prepare(wild_originals(raw), str(raw / "prepared"))


def inverting():
    return lambda images, noise, key: 255 - images


@pytest.fixture(scope="module")
def stream(raw, photos):
    return Stream([], 1, 56, 1000, photos, twins.fill(photos, raw, 56, {"negative": (4, inverting)}))


def test_the_wild_set_is_split_by_its_folders_and_magicbrush_is_levelled(raw):
    wild = prepared.load(DataSpec("wild"), manual_dir=str(raw), data_dir=str(raw / "prepared"))
    kinds = sorted(example.kind for example in wild.split("train", "validation"))
    assert kinds == ["authentic", "generated", "removal"]
    edit, original = wild.split("test")
    assert edit.mask.any() and edit.image.shape == original.image.shape
    assert np.abs(edit.image[-1].astype(int) - original.image[-1]).mean() < 40


def test_the_pool_has_objects_a_close_view_of_a_large_photo_and_a_note_on_an_unusable_one(raw, photos):
    shapes = [photos.read(position)[0].shape[:2] for position in photos.rows]
    assert shapes[:3] == [(488, 1024), (512, 512), (90, 120)] and "tiny.png" in photos.notes[0]
    np.testing.assert_array_equal(photos.read(2)[1], square())
    assert [original.name for original in wild_originals(raw, commercial=True)] == [
        "wild/dreambooth/large.jpg"
    ]


def test_any_folder_of_photos_takes_a_folder_of_masks(raw):
    originals = find_originals("wild/photos/train/web", "wild/objects/web", raw)
    assert sum(len(list(original.object_masks(90, 120))) for original in originals) == 3
    with pytest.raises(UserError, match="No mask in"):
        find_originals("wild/photos/validation", "wild/objects/web", raw)


def test_a_photo_that_a_held_out_one_shows_is_dropped(photos):
    edited = np.ascontiguousarray(scene(4, 200, 260)[:, ::-1])
    edited[:60, :70] = 0
    dropped = photos.rows.keys() - photos.without([edited, scene(50)]).rows.keys()
    assert [photos.rows[position]["name"] for position in dropped] == ["wild/web/4.JPG"]


def test_twins_are_aligned_and_made_once(raw, photos, stream):
    for twin in stream.twins:
        np.testing.assert_array_equal(twin.redrawn(), 255 - twin.view(photos)[0])
    assert twins.fill(photos, raw, 56, {"negative": (3, lambda: pytest.fail("opened"))}) == stream.twins[:3]


def test_a_sample_depends_only_on_its_generator(stream):
    first, again, other = (
        each.draw(0, np.random.default_rng(seed)).photo
        for each, seed in [(stream, 1), (pickle.loads(pickle.dumps(stream)), 1), (stream, 2)]
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_sample_follows_its_place_in_the_run_and_not_its_readers_history(stream):
    def read(*places):
        rows = grain.MapDataset.range(8).seed(0).random_map(stream.draw)
        return [rows[place].photo.tobytes() for place in places]

    first, second, third = read(0, 1, 2)
    assert len({first, second, third}) == 3 and read(2, 1) == [third, second]


@pytest.fixture(scope="module")
def samples(stream):
    return [stream.draw(index, np.random.default_rng(index)) for index in range(500)]


def test_each_kind_has_its_labels_and_some_edits_are_small(samples):
    bits = collections.defaultdict(set)
    for sample in samples:
        bits[sample.kind] |= set(np.unique(sample.labels).tolist())
    assert [kind for kind in bits if kind and any(label & SOURCE for label in bits[kind])] == ["copy-move"]
    assert bits["removal"] == {0, FORGED} and bits["generated"] == {0, FORGED, DRAWN, FORGED | DRAWN}
    assert min(np.mean(sample.labels & FORGED) for sample in samples if sample.kind) < 0.004


def test_some_samples_have_edits_of_several_kinds_and_are_given_none(samples):
    mixed = [sample for sample in samples if not sample.kind and (sample.labels & FORGED).any()]
    assert 0.1 < len(mixed) / len(samples) < 0.3
    assert any((sample.labels & SOURCE).any() and (sample.labels & DRAWN).any() for sample in mixed)


def test_a_real_forgery_may_be_edited_again_but_a_real_photo_is_not(photos):
    real = [
        Example("forged", scene(20), square(), "splice"),
        Example("photo", scene(21), ~np.ones((90, 120), bool)),
    ]

    def drawn(pool, index):
        return [
            Stream([real], 1, 56, pool=pool).draw(index, np.random.default_rng(seed)) for seed in range(40)
        ]

    pairs = [
        (once.labels & FORGED, again.labels & FORGED)
        for once, again in zip(drawn(None, 0), drawn(photos, 0), strict=True)
    ]
    assert all((again >= once).all() for once, again in pairs)
    assert 3 < sum((again > once).any() for once, again in pairs) < 20
    assert not any(sample.labels.any() for sample in drawn(photos, 1))


@pytest.mark.parametrize("shape", [(1, 1), (40, 5000)])
def test_a_tiny_or_a_large_real_forgery_is_left_as_it_is(photos, shape):
    stream = Stream([[Example("a", scene(20, *shape), np.ones(shape, bool), "splice")]], 1, 56, pool=photos)
    assert {stream.draw(0, np.random.default_rng(seed)).kind for seed in range(40)} == {"splice"}


@pytest.mark.parametrize("shape", [(8, 40), (150, 200), (300, 90)])
@pytest.mark.parametrize("paint", [inpaint, add_object])
def test_painting_changes_its_holes_and_nothing_else(paint, shape):
    photo, donor = skimage.data.chelsea()[: shape[0], : shape[1]], Shot(scene(0), [square()])
    for seed in range(12):
        painted, holes = paint(Shot(photo, []), photo, donor, np.random.default_rng(seed))
        changed = (painted != photo).any(-1)
        assert not changed[~holes].any() and (holes.sum() < 300 or changed[holes].any())


def test_what_is_borrowed_from_a_lighter_part_of_the_sky_leaves_no_seam():
    sky, donor = (
        np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (200, 256, 3)).copy(),
        Shot(scene(0), [square()]),
    )
    for seed in range(20):
        painted, holes = inpaint(Shot(sky, []), sky, donor, np.random.default_rng(seed))
        assert np.abs(painted.astype(int) - sky)[grown(~holes, 4) & holes].mean() < 3


def test_an_added_object_is_marked_with_a_margin_of_its_new_surroundings():
    photo, donor = (
        np.full((200, 300, 3), 40, np.uint8),
        Shot(np.full((90, 120, 3), 250, np.uint8), [square()]),
    )
    results = [add_object(Shot(photo, []), photo, donor, np.random.default_rng(seed)) for seed in range(12)]
    assert 0.2 < np.median([(painted[region] > 80).mean() for painted, region in results]) < 0.7


def test_extra_removals_repeats_only_the_wild_sets_removals(raw):
    def examples(extra):
        folders = {"manual_dir": str(raw), "data_dir": str(raw / "prepared")}
        demo = prepared.load(DataSpec("demo", count=10, size=32), **folders)
        mixture = Mixture(demo, SampleSpec(wild=True, extra_removals=extra), 0, **folders)
        real = mixture.stream(["train"], authentic=True, views=1, size=56).real
        return collections.Counter(name for each in real for name, _ in each.names())

    assert examples(3) - examples(0) == {"lama-removal/a.png": 3}


def test_format_size_and_quality_do_not_tell_the_classes_apart(samples):
    def facts(sample):
        amounts = {step.kind: step.amount for step in sample.history}
        return [*sample.photo.shape[:2], *(amounts.get(kind, 0) for kind in ("jpeg", "webp", "resize"))]

    forged = [(sample.labels & FORGED).any() for sample in samples]
    forest = RandomForestClassifier(20, min_samples_leaf=5, random_state=0)
    guesses = cross_val_predict(forest, list(map(facts, samples)), forged, cv=3, method="predict_proba")
    assert roc_auc_score(forged, guesses[:, 1]) < 0.58


@pytest.mark.hub
def test_stable_diffusion_redraws_a_photo_nearly_as_it_was():
    photo = skimage.data.chelsea()[None, 100:164, 150:214]
    redrawn = np.asarray(autoencoders.open_stable_diffusion()(photo, 0.0, jax.random.key(0)), int)
    assert 0.5 < np.abs(redrawn - photo).mean() < 25
