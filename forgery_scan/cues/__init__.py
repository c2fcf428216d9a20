"""The classic cues. Each is a function from a photo's stored pixels to `Evidence` or `NotApplicable`."""

from forgery_scan.cues import cfa1, copy_move, ela, noi1
from forgery_scan.cues.evidence import Cue, Evidence, NotApplicable

__all__ = ["CLASSIC", "Cue", "Evidence", "NotApplicable"]

CLASSIC: dict[str, Cue] = {
    "copy_move": copy_move.find_copies,
    "ela": ela.error_levels,
    "noi1": noi1.noise_levels,
    "cfa1": cfa1.demosaicing,
}
