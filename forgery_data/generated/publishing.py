"""What happens to any photo on its way to us. Nothing that is drawn here depends on whether it is forged."""

import cv2
import numpy as np
from jaxtyping import UInt8

from forgery_data.degradations import Degradation, Photo
from forgery_data.generated.edits import log_uniform, one_of
from forgery_data.generated.regions import grown
from forgery_data.generated.shots import toned

Labels = UInt8[np.ndarray, "height width"]

_LETTERS = list("ABCDEFGHILMNOPRSTUWY  aeinorst.0129")
_FONTS = (
    cv2.FONT_HERSHEY_SIMPLEX,
    cv2.FONT_HERSHEY_DUPLEX,
    cv2.FONT_HERSHEY_COMPLEX,
    cv2.FONT_HERSHEY_TRIPLEX,
)
# The top, bottom, left and right of letterbox bars, of pillarbox bars, and of a screenshot's margins.
_MARGINS = ((1, 1, 0, 0), (0, 0, 1, 1), (1, 1, 0.3, 0.3))


def styled(photo: Photo, labels: Labels, rng: np.random.Generator) -> tuple[Photo, Labels]:
    """Turned, graded, darkened, captioned or framed, none of which a fact-checker is asking about."""
    direction, turns = one_of((1, -1), rng), int(rng.integers(1, 4)) if rng.random() < 0.05 else 0
    photo, labels = (np.rot90(plane[:, ::direction], turns).copy() for plane in (photo, labels))
    if rng.random() < 0.45:
        photo = toned(photo, 0.18, rng)
    if rng.random() < 0.15:
        grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        saturation = 0 if rng.random() < 0.3 else rng.uniform(0.5, 1.6)
        photo = cv2.addWeighted(photo, saturation, grey, 1 - saturation, 0)
    if rng.random() < 0.1:
        photo = _polished(photo, rng)
    if rng.random() < 0.04:
        photo = _at_night(photo, rng)
    if framed := rng.random() < 0.06:
        margins = rng.uniform(0.02, 0.3, 4) * np.repeat(labels.shape, 2) * one_of(_MARGINS, rng)
        top, bottom, left, right = margins.astype(int).tolist()
        colour = one_of([[0] * 3, [255] * 3, rng.integers(256, size=3).tolist()], rng)
        photo = cv2.copyMakeBorder(photo, top, bottom, left, right, cv2.BORDER_CONSTANT, value=colour)
        labels = np.pad(labels, [(top, bottom), (left, right)])
    if rng.random() < (0.5 if framed else 0.07):
        photo = _captioned(photo, rng)
    return photo, labels


def history(harshness: float, rng: np.random.Generator) -> list[Degradation]:
    """Resizing and saving. With the chance `harshness` they are a messenger's, and otherwise an editor's."""
    harsh = rng.random() < harshness
    quality = int(rng.integers(40, 90) if harsh else rng.integers(80, 99))
    chain = [
        (0.3, Degradation("resize", rng.uniform(0.5, 1) if harsh else rng.uniform(0.85, 1.4))),
        (0.2 * harsh, Degradation("blur", rng.uniform(0.4, 1.3))),
        (0.2 * harsh, Degradation("noise", rng.uniform(1, 7))),
        (0.65, Degradation("jpeg" if rng.random() < 0.95 else "webp", quality)),
    ]
    return [degradation for chance, degradation in chain if rng.random() < chance]


def _polished(photo: Photo, rng: np.random.Generator) -> Photo:
    """Denoised and sharpened, as a phone's camera does. That looks much like a generator's work."""
    smooth, amount = cv2.bilateralFilter(photo, 5, rng.uniform(5, 30), 2), rng.uniform(0, 1)
    return cv2.addWeighted(
        smooth, 1 + amount, cv2.GaussianBlur(smooth, (0, 0), rng.uniform(0.7, 2)), -amount, 0
    )


def _at_night(photo: Photo, rng: np.random.Generator) -> Photo:
    levels = 255 * np.linspace(0, 1, 256) ** rng.uniform(1.8, 3) * rng.uniform(0.5, 1)
    return Degradation("noise", rng.uniform(2, 6))(cv2.LUT(photo, levels.round().astype(np.uint8)))


def _captioned(photo: Photo, rng: np.random.Generator) -> Photo:
    height, width, _ = photo.shape
    font, scale = one_of(_FONTS, rng), width / 600 * log_uniform(0.5, 2.2, rng)
    ink, thickness = np.zeros((height, width), np.uint8), max(int(scale * rng.uniform(1, 3)), 1)
    for _ in range(rng.integers(1, 4)):
        text = "".join(rng.choice(_LETTERS, rng.integers(5, 22)))
        line = rng.uniform(*one_of([(0.05, 0.2), (0.8, 0.98), (0.1, 0.95)], rng))
        corner = int(width * rng.uniform(0, 0.55)), int(height * line)
        cv2.putText(ink, text, corner, font, scale, (255,), thickness, cv2.LINE_AA)
    colour = np.full(3, 255) if rng.random() < 0.6 else rng.integers(256, size=3)
    opacity = 1 if rng.random() < 0.6 else rng.uniform(0.3, 0.8)
    outline = [(grown(ink > 0, max(thickness, 2)), np.zeros(3))] * (rng.random() < 0.4)
    for cover, paint in [*outline, (ink / 255, colour)]:
        alpha = (opacity * cover).astype(np.float32)
        photo = cv2.blendLinear(np.full_like(photo, paint), photo, alpha, 1 - alpha)
    return photo
