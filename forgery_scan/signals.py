"""The few numbers and planes that the fusion reads from each cue's evidence. None is about the file."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from forgery_scan.cues import COPY_MOVE, CUES, LOCALIZER, Evidence, Finding
from forgery_scan.cues.copy_move import Copies, Copy
from forgery_scan.cues.copy_move.alignment import fine_detail
from forgery_scan.cues.copy_move.regions import filled
from forgery_scan.cues.evidence import Pixels, Plane, log_odds

Found = Mapping[str, Evidence]
"""By cue. One that does not apply or is switched off is absent."""

CONVINCING_COPY = 0.8
"""The score that two genuine things seldom reach, however alike they are."""

_FAINTEST_COPY, _FAINTEST_TWINS = 0.1, 0.01
_BEYOND_LOOK_ALIKES = 3.0  # The localizer's signal that they seldom cause.


def evidence_in(findings: Mapping[str, Finding]) -> Found:
    return {name: finding for name, finding in findings.items() if isinstance(finding, Evidence)}


def of_photo(found: Found) -> dict[str, float]:
    numbers = {name: CUES[name].signal(evidence) for name, evidence in found.items()}
    if _suspects_look_alikes(found):
        signal = numbers[LOCALIZER]
        numbers[LOCALIZER] = float(np.clip(2 * signal - _BEYOND_LOOK_ALIKES, 0, signal))
    return numbers


def _suspects_look_alikes(found: Found) -> bool:
    """The localizer sees twins coarsely. The search compares their grain, and here found them to differ."""
    if LOCALIZER not in found or COPY_MOVE not in found:
        return False
    return found[LOCALIZER].kind == "copy-move" and _FAINTEST_TWINS < found[COPY_MOVE].score < CONVINCING_COPY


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


def planes_of_cues(found: Found) -> Iterator[tuple[str, Plane]]:
    """One at a time, since each is as large as the photo."""
    for name, evidence in found.items():
        if plane := CUES[name].plane:
            yield name, plane(evidence)


def planes_of_copies(copies: list[Copy], shape: tuple[int, ...]) -> Iterator[tuple[str, Plane]]:
    """`copies` are best first, and have their final directions."""
    if not copies:
        return
    pasted, original = np.zeros(shape[:2], np.float32), np.zeros(shape[:2], np.float32)
    for copy in reversed(copies):
        chance = 1 / (1 + np.exp(-copy.direction))
        for outlines, share in ((copy.source, 1 - chance), (copy.target, chance)):
            for outline in outlines:
                cv2.fillPoly(pasted, [outline], copy.score * share)
                cv2.fillPoly(original, [outline], copy.score * (1 - share))
    yield from {"pasted": pasted, "original": original}.items()
    yield "beside_copy", np.float32(copies[0].score) * ((pasted == 0) & (original == 0))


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
