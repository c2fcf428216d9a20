"""The few numbers and planes that the fusion reads from each cue's evidence. None is about the file."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np
from jaxtyping import Float32

from forgery_scan.cues import Evidence
from forgery_scan.cues.copy_move import Copies, Copy
from forgery_scan.cues.copy_move.likeness import fine_detail
from forgery_scan.cues.copy_move.regions import filled
from forgery_scan.cues.evidence import Pixels
from forgery_scan.examiners import COPY_MOVE, LOCALIZER

Plane = Float32[np.ndarray, "height width"]
Found = Mapping[str, Evidence]
"""By cue. One that does not apply or is switched off is absent."""

_SUREST, _FINEST = 0.998, 0.99999
# The localizer's plane is measured from this, so that 0 says nothing.
_USUAL_LOG_ODDS = -3.0
_FAINTEST_COPY = 0.1


def log_odds(probability: float | np.ndarray, surest: float = _SUREST) -> np.ndarray:
    bounded = np.clip(probability, 1 - surest, surest)
    return np.log(bounded / (1 - bounded))


def of_photo(found: Found) -> dict[str, float]:
    """One number for each cue: its score's log odds, levelled off below 0.

    Past the point of finding nothing, a still lower score is no further sign that there is nothing.
    """
    # The localizer is nearly sure of something in many unedited photos, so its last digits matter.
    odds = {
        name: log_odds(each.score, _FINEST if name == LOCALIZER else _SUREST) for name, each in found.items()
    }
    return {name: float(np.logaddexp(0, value)) for name, value in odds.items()}


def copies_in(found: Found) -> list[Copy]:
    copies = found.get(COPY_MOVE)
    return (
        [copy for copy in copies.copies if copy.score >= _FAINTEST_COPY] if isinstance(copies, Copies) else []
    )


def of_copy(copy: Copy, found: Found) -> dict[str, float]:
    """What speaks for its target being the pasted one of its two regions."""
    numbers = {"seam": float(np.tanh(copy.direction / 2))}
    if localizer := found.get(LOCALIZER):
        source, target = (
            cv2.mean(localizer.map, filled(part, localizer.map.shape))[0]
            for part in (copy.source, copy.target)
        )
        numbers[LOCALIZER] = float(log_odds(target) - log_odds(source))
    return numbers


def of_pixels(found: Found, copies: list[Copy]) -> Iterator[tuple[str, Plane]]:
    """One plane at a time, since each is as large as the photo. `copies` have their final directions."""
    for name, evidence in found.items():
        if name == LOCALIZER:
            yield name, log_odds(evidence.map) - np.float32(_USUAL_LOG_ODDS)
        elif name != COPY_MOVE:
            yield name, evidence.map
    if copies:
        shape = found[COPY_MOVE].map.shape
        pasted, original = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        for copy in reversed(copies):
            chance = 1 / (1 + np.exp(-copy.direction))
            for outlines, share in ((copy.source, 1 - chance), (copy.target, chance)):
                for outline in outlines:
                    cv2.fillPoly(pasted, [outline], copy.score * share)
                    cv2.fillPoly(original, [outline], copy.score * (1 - share))
        yield from {"pasted": pasted, "original": original}.items()
        yield "beside_copy", np.float32(copies[0].score) * (found[COPY_MOVE].map < _FAINTEST_COPY)


def of_region(found: Found, pixels: Pixels, probabilities: Plane) -> dict[str, float]:
    """What tells the kinds of edit apart: a twin, or a marked region that is blanker than its rim."""
    marked = (probabilities >= probabilities.max() / 2).astype(np.uint8)
    reach = max(marked.shape) // 60 + 1
    inside = cv2.erode(marked, np.ones((reach // 2 + 1,) * 2, np.uint8))
    around = cv2.dilate(marked, np.ones((4 * reach + 1,) * 2, np.uint8)) - marked
    detail = fine_detail(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32))
    within, beside = (
        np.log(cv2.mean(detail, part)[0] + 0.1) for part in (inside if inside.any() else marked, around)
    )
    return {COPY_MOVE: found[COPY_MOVE].score, "detail": float(within), "contrast": float(within - beside)}
