"""How a localizer's scores fall as photos are degraded."""

import dataclasses
import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from forgery_core.localization import Example
from forgery_data.degradations import Degradation

CLEAN = "none"
SWEEP = "jpeg:75,jpeg:50,jpeg:30,webp:75,webp:30,resize:0.75,resize:0.5,blur:1,blur:2,noise:5,noise:15"

_AXES = {
    "jpeg": "JPEG quality",
    "webp": "WebP quality",
    "resize": "factor on the size",
    "blur": "blur, in pixels",
    "noise": "noise, in grey levels",
}


@dataclasses.dataclass(frozen=True)
class Degraded(Sequence[Example]):
    """Degrades each example when it is asked for."""

    examples: Sequence[Example]
    degradation: Degradation

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Example:  # type: ignore[override]
        return self.degradation.of_example(self.examples[index])


def plot(curves: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> bytes:
    """A PNG of `f1` with its interval. `curves` has the scores by method, then by degradation."""
    conditions = [Degradation.parse(text) for text in next(iter(curves.values())) if text != CLEAN]
    kinds = {kind: list(group) for kind, group in itertools.groupby(conditions, lambda each: each.kind)}
    figure = Figure(figsize=(max(2.3 * len(kinds), 4), 3), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for axes, (kind, steps) in zip(panels, kinds.items(), strict=True):
        for method, scores in curves.items():
            points = [scores[str(step)] for step in (CLEAN, *steps)]
            low, high = zip(*(point["intervals"]["f1"] or [point["f1"]] * 2 for point in points), strict=True)
            axes.plot([point["f1"] for point in points], ".-", label=method if axes is panels[0] else None)
            axes.fill_between(range(len(points)), low, high, alpha=0.15)
        axes.set_xticks(range(len(steps) + 1), [CLEAN, *(f"{step.amount:g}" for step in steps)])
        axes.set(xlabel=_AXES[kind], ylim=(0, 1))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("f1")
    panels[0].legend(fontsize="small", loc="best")
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=90)
    return encoded.getvalue()
