"""Which data to use: the `data` part of each task's config. Light enough for a config to import."""

import dataclasses

from forgery_core.errors import UserError, require_at_least

ALL_TEST = "test"
_BOX_FRAMES = ("auto", "stored", "displayed")


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """The `data` part of a config. A relative location is looked up here, then in the manual folder.

    Attributes:
        name: "coverage", "casia" (train on v2, test on v1), "casia1", "columbia", "nist16", "wild", "custom",
            "generated" or "demo".
        protocol: "default"; "test" to put everything in the test split; "paper" for Columbia's 135/45;
            "usual" for NIST16's 404/160; "with_source" to mark COVERAGE's copied regions too.
        images: A folder of edited photos. A custom set is this with `masks`, or `benco`, or `imd2020`.
        masks: A folder in which the mask of `a.jpg` is `a.png`, `a_gt.png` or `a_mask.png`, in any image
            format. It may be the same as `images`.
        benco: IMDL-BenCo's layouts: a folder with `Tp/` and `Gt/`, or a JSON list such as `[["a.jpg",
            "a.png"], ["real.jpg", "Negative"]]`, with paths absolute or relative to the list.
        imd2020: A folder of folders, one for each original, with `<id>_orig.jpg`, `<x>.jpg` and
            `<x>_mask.png`.
        authentic: A folder of unedited photos, to go with any custom set.
        masks_drawn: How masks of photos with an EXIF rotation were drawn: "stored", "displayed", or "auto" to
            tell by size.
        photos: The folder that forgeries are generated from. If empty, COCO's photos are used.
        outlines: Objects to cut out of `photos`: a COCO-format file with polygons, or a folder of masks with
            the photos' names.
        count: The training samples of "generated" and "demo". Validation and test each get a tenth as many.
        size: The side of the demo's samples, from 32 to 1,024 pixels.
    """

    name: str = "demo"
    protocol: str = "default"

    images: str = ""
    masks: str = ""
    benco: str = ""
    imd2020: str = ""
    authentic: str = ""
    masks_drawn: str = "auto"

    photos: str = ""
    outlines: str = ""
    count: int = 1500
    size: int = 128


@dataclasses.dataclass(frozen=True)
class SampleSpec:
    """The `samples` part of an adapted encoder's config.

    Attributes:
        size: The side of the training samples, a multiple of 14. 0 takes `framing.size`.
        wild: Also generates from the wild set's photos, and trains on its real edits.
        extra_removals: How many more times each of its removals, which are few and hard, is repeated.
        commercial: Of the wild set, takes only the photos whose licences allow commercial use, and no edits.
        redrawn_by_sd: How many photos get a twin through Stable Diffusion's autoencoder.
        redrawn_by_flux: How many get one through FLUX.2's tiny autoencoder, which lies in the wild set. With
            `--weights` it is 0 unless set.
        validated: The most forgeries of each source that validate, and four times the most unedited photos.
    """

    size: int = 0
    wild: bool = False
    extra_removals: int = 0
    commercial: bool = False
    redrawn_by_sd: int = 0
    redrawn_by_flux: int = 0
    validated: int = 200

    def __post_init__(self) -> None:
        for name in ("size", "extra_removals", "redrawn_by_sd", "redrawn_by_flux", "validated"):
            require_at_least(f"samples.{name}", getattr(self, name), int(name == "validated"))


@dataclasses.dataclass(frozen=True)
class CocoSpec:
    """The `data` part of a detector's config.

    Attributes:
        train_json: A COCO instances file. A tenth of its photos with boxes, and at most 500, validate.
        train_images: The folder of its photos.
        test_json: Another such file. If empty, there is no test.
        test_images: The folder of its photos.
        boxes_drawn: "stored" or "displayed", for photos with an EXIF rotation. "auto" tells from the listed
            size, and leaves a photo out if that cannot tell.
        overfit: If not 0, trains, validates and tests on this many training photos, and `results.json` says
            so in `scored_on`. `:small` sets 8; set 0 to use that variant on a whole dataset.
    """

    train_json: str = "coco/annotations/instances_train2017.json"
    train_images: str = "coco/train2017"
    test_json: str = "coco/annotations/instances_val2017.json"
    test_images: str = "coco/val2017"
    boxes_drawn: str = "auto"
    overfit: int = 0

    def __post_init__(self) -> None:
        require_at_least("data.overfit", self.overfit, 0)
        if self.boxes_drawn not in _BOX_FRAMES:
            raise UserError(f"data.boxes_drawn is one of {list(_BOX_FRAMES)}, not {self.boxes_drawn!r}.")


@dataclasses.dataclass(frozen=True)
class LayoutSpec:
    """The `data` part of a context scorer's config. No photos are needed.

    Attributes:
        train_json: A COCO instances file. A tenth of its images is held out, for the weights and thresholds.
        test_json: Another such file. If empty, there is no test.
    """

    train_json: str = "coco/annotations/instances_train2014.json"
    test_json: str = "coco/annotations/instances_val2014.json"
