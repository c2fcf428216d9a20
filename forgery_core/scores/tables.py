"""Tables and figures as Markdown, which also reads well in a terminal."""

from collections.abc import Iterable, Sequence

from forgery_core.scores import statistics


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def with_interval(value: float | None, interval: statistics.Interval) -> str:
    if value is None:
        return "n/a"
    return f"{value:.3f}" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")


def share(outcomes: Sequence[bool]) -> str:
    """As in `3 of 60 (1% to 14%)`, with the 95% interval of the rate."""
    return count(sum(outcomes), len(outcomes), statistics.binomial(outcomes))


def count(events: int, total: int, interval: statistics.Interval) -> str:
    return f"{events} of {total}" + (f" ({interval[0]:.0%} to {interval[1]:.0%})" if interval else "")
