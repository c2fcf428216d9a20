"""What products in bfloat16 change in the default scan of the validation photos."""

import statistics

from benchmarks.results import lab, photos, verdicts
from forgery_core.runtime.predictor import Compute
from forgery_scan.cues import LOCALIZER, networks
from forgery_scan.fusion import Fusion, path_beside
from forgery_scan.scanner import Scanner
from msed_jax import load_localizer

_HEAD = "research"


def compared(shared: lab.Lab) -> str:
    validation, fusion = photos.validation(shared.raw, _HEAD), Fusion.read(path_beside(_HEAD))
    cues = shared.cues(fusion.useful(), _HEAD)
    find = networks.of_localizer(load_localizer(_HEAD, compute=Compute(precision="bfloat16")).examine)
    exact, rounded = (
        verdicts.outcomes_of(Scanner(cues | {LOCALIZER: cue}, fusion), validation)
        for cue in (cues[LOCALIZER], cues[LOCALIZER].using(find, cues[LOCALIZER].version))
    )
    changed = sum(a.verdict != b.verdict for a, b in zip(exact, rounded, strict=True))
    before, after = (
        statistics.fmean(each.f1 for each in outcomes if each.edited and each.f1 is not None)
        for outcomes in (exact, rounded)
    )
    return (
        f"It changes {changed} of {len(exact)} verdicts, and the map's F1 from {before:.4f} to {after:.4f}."
    )


if __name__ == "__main__":
    given = lab.parser(__doc__).parse_args()
    print(compared(lab.Lab(given.manual_dir, given.runs)))
