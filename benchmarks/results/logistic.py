"""Logistic regression whose weights can be held to a sign."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import optimize
from scipy.special import expit

from forgery_scan.fusion import Linear


def fit(
    rows: Sequence[Mapping[str, float]] | Mapping[str, np.ndarray],
    labels: np.ndarray,
    importance: np.ndarray | None = None,
    *,
    signed: Collection[str] = (),
    neutral: Mapping[str, float] | None = None,
    ridge: float = 0.002,
) -> Linear:
    """`rows` may lack signals, or be whole columns. Only the `signed` weights may be negative."""
    neutral = dict(neutral or {})
    if isinstance(rows, Mapping):
        columns = dict(rows)
    else:
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: np.array([row.get(name, neutral.get(name, 0)) for row in rows]) for name in names}
    table = np.column_stack(
        [np.ones(len(labels)), *(column - neutral.get(name, 0) for name, column in columns.items())]
    )
    shares = np.ones(len(labels)) if importance is None else importance
    shares, penalised = shares / shares.sum(), np.arange(table.shape[1]) > 0

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, held = table @ weights, weights * penalised
        value = shares @ (np.logaddexp(0, odds) - labels * odds) + ridge * held @ held / 2
        return value, table.T @ (shares * (expit(odds) - labels)) + ridge * held

    bounds = [(None, None), *((None if name in signed else 0, None) for name in columns)]
    bias, *weights = (
        optimize.minimize(loss, np.zeros(table.shape[1]), jac=True, bounds=bounds).x.round(3).tolist()
    )
    return Linear(bias, dict(zip(columns, weights, strict=True)), neutral)
