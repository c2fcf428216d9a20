"""Scores any model's probability maps against true masks, and prints the scores as JSON.

python -m msed_jax.score --predictions=DIR --masks=DIR [--authentic=DIR] [--table=FILE.csv]
"""

import json
import sys
from pathlib import Path

from absl import flags

from forgery_core import command
from forgery_core.errors import UserError
from forgery_core.folder_scores import score_authentic, score_folders
from forgery_core.scores import Tally

_PREDICTIONS = flags.DEFINE_string("predictions", None, "Folder of 8 or 16-bit grey maps; white is forged.")
_MASKS = flags.DEFINE_string("masks", None, "Folder of true masks: NAME, NAME_gt or NAME_mask for map NAME.")
_AUTHENTIC = flags.DEFINE_multi_string("authentic", [], "Folder of maps of authentic photos, without masks.")
_MASKS_DRAWN_ON = flags.DEFINE_enum(
    "masks_drawn_on",
    "stored",
    ["stored", "displayed"],
    "For photos with an EXIF orientation: whether masks match the stored pixels or the displayed photo.",
)
_TABLE = flags.DEFINE_string("table", None, "CSV file to write, with a row of scores per image.")

_USAGE = "Name the folders as --predictions=DIR --masks=DIR. --help lists all flags."


def main(argv: list[str]) -> None:
    if len(argv) > 1:
        raise UserError(f"Unexpected argument {argv[1]!r}. {_USAGE}")
    table = Path(_TABLE.value).expanduser() if _TABLE.value else None
    if table and (table.is_dir() or not table.parent.is_dir()):
        raise UserError(f"--table={table} must name a file in a folder that exists.")
    tally = _score()
    if table:
        tally.write_table(table)
    summary = tally.summary()
    if summary["empty_share"] == 1:
        print("Warning: no forged image's map reaches 0.5 (128 at 8 bits, 32768 at 16).", file=sys.stderr)
    print(json.dumps(summary, indent=2))


def _score() -> Tally:
    authentic = [Path(folder).expanduser() for folder in _AUTHENTIC.value]
    progress = sys.stderr.isatty()
    if authentic and not _PREDICTIONS.value and not _MASKS.value:
        return score_authentic(authentic, progress=progress)
    if not _PREDICTIONS.value or not _MASKS.value:
        raise UserError(_USAGE)
    return score_folders(
        Path(_PREDICTIONS.value).expanduser(),
        Path(_MASKS.value).expanduser(),
        authentic=authentic,
        upright_masks=_MASKS_DRAWN_ON.value == "displayed",
        progress=progress,
    )


if __name__ == "__main__":
    command.run(main)
