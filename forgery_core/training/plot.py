"""The plot of a run's loss and validation scores."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

_MOST_POINTS = 100


def plot_history(rows: Sequence[Mapping[str, float]]) -> bytes:
    """Returns a PNG."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)
    points = np.array([(row["step"], row["loss"]) for row in rows]).reshape(-1, 2)
    groups = np.array_split(points, np.clip(len(points) // 10, 1, _MOST_POINTS))
    losses.plot(*points.T, color="C0", alpha=0.3, linewidth=0.8, label="each step")
    losses.plot(*np.transpose([group.mean(0) for group in groups]), ".-", color="C0", label="local mean")
    losses.set(title="Training loss", xlabel="step", ylim=(0, None))

    names = sorted({name for row in rows for name in row if name.startswith("validation/")})
    for name in names:
        points = np.array([(row["step"], row[name]) for row in rows if name in row])
        scores.plot(*points.T, ".-", label=name.removeprefix("validation/"))
    scores.set(title="Validation", xlabel="step")
    for axes in (losses, scores):
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(fontsize="small")
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=100)
    return encoded.getvalue()
