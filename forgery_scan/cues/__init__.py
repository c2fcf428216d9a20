"""The table of cues. A new cue is one file and one row, and importing any of them loads no JAX."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

from forgery_core.errors import UserError
from forgery_core.images import Photo
from forgery_scan.cues import cfa1, copy_move, double_jpeg, ela, evidence, networks, noi1, thumbnail, zero
from forgery_scan.cues.evidence import Evidence, Find, Finding, NotApplicable, Plane

__all__ = ["CLASSIC", "CUES", "Cue", "Evidence", "Finding", "NotApplicable", "open_cues"]

LOCALIZER, COPY_MOVE, CONTEXT = "localizer", "copy_move", "context"


@dataclasses.dataclass(frozen=True)
class Cue:
    """One way to look for an edit. It has `find` and `version`, or else `open`, which gives both.

    Attributes:
        find: From RGB pixels to `Evidence` or `NotApplicable`.
        version: Raise it when `find` would find something else. Collections are then scanned again, and
            fusions that were fitted to the earlier version are no longer used, unless `follows` names it.
        follows: The earlier versions whose signals were on the same scale.
        open: Loads a network, given the scan's `localizer` and `models`.
        frame: Which pixels `find` gets. JPEG grids and sensor patterns live in the stored ones. With
            "file" it gets the `Photo`, with its metadata, and maps the stored pixels.
        signal: The number that the fusion weighs for the verdict. More is more suspicious.
        plane: What the fusion weighs at each pixel for the map. With none, what it finds is marked outright.
        title: Its name in the report.
        shows: What its map means, for a reader who is no specialist.
        fooled_by: What raises its false alarms, for the same reader.
        found: A clause for the verdict's sentence, when this cue is among what decided it.
    """

    name: str
    find: Find | None = None
    version: str = ""
    open: Callable[[str | Path, str | Path | None], tuple[Find, str]] | None = None
    frame: Literal["stored", "displayed", "file"] = "stored"
    signal: Callable[[Evidence], float] = evidence.score_signal
    plane: Callable[[Evidence], Plane] | None = lambda found: found.map
    title: str = ""
    shows: str = ""
    fooled_by: str = ""
    found: str = ""
    follows: tuple[str, ...] = ()

    def using(self, find: Find, version: str) -> "Cue":
        return dataclasses.replace(self, find=find, version=version, open=None)

    def examine(self, photo: Photo) -> Finding:
        """Whatever the frame, the map is of the photo as it is displayed."""
        if self.find is None:
            raise ValueError(f"The cue {self.name} needs its network. Take it from `open_cues`.")
        if self.frame == "displayed":
            return self.find(photo.upright)
        if isinstance(found := self.find(photo if self.frame == "file" else photo.stored), Evidence):
            return dataclasses.replace(found, map=photo.turned(found.map))
        return found


_ROWS = (
    Cue(
        LOCALIZER,
        open=networks.open_localizer,
        frame="displayed",
        plane=networks.localizer_plane,
        title="Localizer",
        found="a neural network sees a region that looks pasted in or painted over",
        shows="A neural network marks regions that look pasted in, copied or painted over.",
        fooled_by="A subject that stands out from its background, captions, logos and collages.",
    ),
    Cue(
        COPY_MOVE,
        copy_move.find_copies,
        version="2",
        follows=("1",),
        frame="displayed",  # It relies on no grid, so turning the pixels first loses nothing.
        plane=None,  # Its planes depend on which way the fusion turns each copy.
        title="Copy-move",
        found="one part of the photo closely repeats another",
        shows="Finds regions that repeat each other down to their grain. A dashed line joins the likelier "
        "original (blue) to its copy (yellow).",
        fooled_by="Identical products, tiles, windows, printed text and screenshots.",
    ),
    Cue(
        "zero",
        zero.jpeg_grids,
        version="1",
        plane=None,
        title="JPEG grid (ZERO)",
        found="a region has lost the photo's JPEG grid, or has another",
        shows="JPEG leaves a fine grid all over a photo. Bright regions have a shifted one or none, as "
        "a part that was pasted in or painted over does.",
        fooled_by="Captions, logos and collages, which are edits too.",
    ),
    Cue(
        "double_jpeg",
        double_jpeg.double_quantization,
        version="1",
        frame="file",
        plane=None,
        title="Double compression",
        found="a region was compressed less often than the rest",
        shows="The photo was saved as a JPEG twice. Bright regions were saved only once, so they changed in "
        "between.",
        fooled_by="Captions, logos, and changes of tone or sharpness to a part of the photo.",
    ),
    Cue(
        "exif_thumbnail",
        thumbnail.against_thumbnail,
        version="1",
        frame="file",
        plane=None,
        title="Embedded thumbnail",
        found="a region differs from the thumbnail that the file carries",
        shows="Bright regions differ from the small copy that the file carries, which an editor may have "
        "left as it was.",
        fooled_by="Date stamps, and things that moved while a camera took the two pictures.",
    ),
    Cue(
        CONTEXT,
        open=networks.open_context,
        frame="displayed",
        title="Context",
        follows=tuple(
            f"scorer {old} on facebook/detr-resnet-50 e5a549dc" for old in ("880b0753", "a9918a2e")
        ),
        found="an object is unusual in this scene",
        shows="Finds everyday objects, and asks whether each suits the scene in its kind, place and size.",
        fooled_by="Scenes that are unusual but real, and objects that were misrecognised.",
    ),
    Cue(
        "ela",
        ela.error_levels,
        version="1",
        title="Error level (ELA)",
        found="a region reacts to compression unlike the rest",
        shows="Bright regions change more than the rest when the photo is saved again, as a pasted part may.",
        fooled_by="Sharp edges and fine texture, which are always bright.",
    ),
    Cue(
        "noi1",
        noi1.noise_levels,
        version="1",
        title="Noise level (NOI1)",
        found="a region's grain is unlike the rest's",
        shows="Bright regions have much more or much less grain than the rest, as a part from another photo "
        "may.",
        fooled_by="Texture, blank skies, blurred backgrounds and a phone's noise reduction.",
    ),
    Cue(
        "cfa1",
        cfa1.demosaicing,
        version="1",
        title="Sensor pattern (CFA1)",
        found="a region lacks the pattern that the camera's sensor left in the rest",
        shows="Bright regions lack the fine pattern that the camera's sensor left in the rest of the photo.",
        fooled_by="Overexposed, very dark and blank areas.",
    ),
)

CUES = {cue.name: cue for cue in _ROWS}
CLASSIC = {cue.name: cue.find for cue in _ROWS if cue.find and cue.frame != "file"}
"""The functions of the cues that need only pixels."""
USUAL = (LOCALIZER, COPY_MOVE, "zero", "double_jpeg", "exif_thumbnail")
"""What runs by default where no fusion says which cues are worth their time."""


def open_cues(
    names: Collection[str] = CUES, localizer: str | Path = "research", models: str | Path | None = None
) -> dict[str, Cue]:
    """The rows with their networks loaded, in the table's order. The arguments are `Scanner.open`'s."""
    listed = CUES if names == "all" else names.split(",") if isinstance(names, str) else names
    chosen = [name.strip().lower().replace("-", "_") for name in listed if name.strip()]
    if unknown := [name for name in chosen if name not in CUES] if chosen else ["none"]:
        raise UserError(f"The cues are one or more of {', '.join(CUES)}, not {', '.join(unknown)}.")
    return {
        name: cue.using(*cue.open(localizer, models)) if cue.open else cue
        for name, cue in CUES.items()
        if name in chosen
    }
