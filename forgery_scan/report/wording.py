"""What the report says about each verdict and cue, for a reader who is no specialist."""

from typing import NamedTuple


class About(NamedTuple):
    title: str
    shows: str
    fooled_by: str = ""


VERDICTS = {
    "manipulated": About(
        "Likely manipulated",
        "The evidence of an edit is stronger than in about 19 of 20 unedited photos. Check the marked region "
        "yourself before you rely on it.",
    ),
    "inconclusive": About(
        "Inconclusive", "The evidence is too weak to call this photo edited, and not enough to set it aside."
    ),
    "no_evidence": About(
        "No evidence found",
        "These checks found no edit. That does not show that the photo is authentic: careful or small edits "
        "are often missed.",
    ),
    "error": About("Not scanned", "The file could not be read."),
}

KINDS = {
    "splice": "It looks like a splice: something was pasted in from another photo.",
    "copy-move": "It looks like a copy-move: one part of the photo was repeated elsewhere in it.",
    "removal": "It looks like a removal: something was painted over.",
}

CUES = {
    "localizer": About(
        "Localizer",
        "A neural network marks regions that look pasted in, copied or painted over.",
        "A subject that stands out from its background, captions, logos and collages.",
    ),
    "copy_move": About(
        "Copy-move",
        "Finds regions that repeat each other down to their grain. The arrow runs from the likelier original "
        "(blue) to its copy (yellow).",
        "Identical products, tiles, windows, printed text and screenshots.",
    ),
    "context": About(
        "Context",
        "Finds everyday objects, and asks whether they usually appear together in this way.",
        "Scenes that are unusual but real, and objects that were misrecognised.",
    ),
    "ela": About(
        "Error level (ELA)",
        "Bright regions change more than the rest when the photo is saved again, as a pasted part may.",
        "Sharp edges and fine texture, which are always bright.",
    ),
    "noi1": About(
        "Noise level (NOI1)",
        "Bright regions have much more or much less grain than the rest, as a part from another photo may.",
        "Texture, blank skies, blurred backgrounds and a phone's noise reduction.",
    ),
    "cfa1": About(
        "Sensor pattern (CFA1)",
        "Bright regions lack the fine pattern that the camera's sensor left in the rest of the photo.",
        "Overexposed, very dark and blank areas.",
    ),
}

SCOPE = (
    "These checks look for local edits to a real photo. Wholly generated images are out of scope, and so are "
    "staged scenes and false captions."
)
