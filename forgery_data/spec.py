"""Which dataset to use and how to split it."""

import dataclasses

ALL_TEST = "test"


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """The `data` part of a config. A relative location is looked up here, then in the manual folder."""

    # "coverage", "casia" (train on v2, test on v1), "casia1", "columbia", "nist16", "custom",
    # "generated" or "demo".
    name: str = "demo"
    # "default"; "test" to put everything in the test split; "paper" for Columbia's 135/45;
    # "usual" for NIST16's 404/160.
    protocol: str = "default"

    # A custom set is one of: `images` with `masks`, `benco`, or `imd2020`.
    images: str = ""
    masks: str = ""
    benco: str = ""  # A JSON list of [image, mask], or a folder that holds Tp/ and Gt/.
    imd2020: str = ""  # A folder of folders, one for each original.
    authentic: str = ""  # Unedited photos, to go with any of the three.
    # How masks of photos with an EXIF rotation were drawn: "stored", "displayed", or "auto" to tell by size.
    masks_drawn: str = "auto"

    # What "generated" is made from: a folder, or else COCO's, and a COCO-format file with its polygons.
    photos: str = ""
    outlines: str = ""
    # The training samples of "generated" and "demo". Validation and test each get a tenth as many.
    count: int = 1500
    size: int = 128  # The side of the demo's, in pixels.
