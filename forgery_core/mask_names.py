"""How a mask's file name relates to its photo's."""

import re
from pathlib import PurePath

_MASK_ENDING = re.compile(r"(?<=.)_(gt|mask)$", re.IGNORECASE)


def mask_key(path: PurePath) -> str:
    """The stem of the photo that a mask belongs to: its own stem, less a final `_gt` or `_mask`."""
    return _MASK_ENDING.sub("", path.stem)
