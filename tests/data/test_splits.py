"""Splits are frozen: a failure here means that published scores are no longer comparable."""

import collections
import hashlib

from hypothesis import given, settings
from hypothesis import strategies as st

from forgery_data.readers import casia, columbia, coverage
from forgery_data.splits import published_test_names, sides_by_count

CASIA_HOSTS = [
    f"{category}{number:05d}"
    for category in ("ani", "arc", "art", "cha", "nat", "pla", "sec", "txt")
    for number in range(1, 101)
]


def digest(sides):
    return hashlib.sha256(" ".join(sides).encode()).hexdigest()[:12]


def test_coverage_is_frozen():
    sides = coverage.sides()
    assert collections.Counter(sides.values()) == {"train": 60, "validation": 15, "test": 25}
    tested = {f"{number}t.tif" for number, side in sides.items() if side == "test"}
    assert tested == published_test_names("coverage_test_25.txt")
    assert digest(sides.values()) == "099890b2de15"


def test_casia_is_frozen():
    assert digest(map(casia.v1_side, CASIA_HOSTS)) == "5e83b4647140"
    assert digest(map(casia.v2_side, CASIA_HOSTS)) == "2aaa36cc74ff"


def test_columbia_is_frozen():
    paper = columbia.paper_sides()
    assert collections.Counter(paper.values()) == {"train": 115, "validation": 20, "test": 45}
    assert digest(paper[name] for name in columbia.SPLICE_NAMES) == "e48dd0c5cb48"
    assert digest(map(columbia.host_side, columbia.SPLICE_NAMES)) == "817ef675f7ed"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text(), min_size=6, unique=True), st.integers(0, 3), st.integers(0, 3))
def test_counts_are_exact_in_any_order_and_with_repeats(groups, validation, test):
    sides = sides_by_count("seed", groups, validation=validation, test=test)
    counts = collections.Counter(sides.values())
    assert (counts["validation"], counts["test"], counts.total()) == (validation, test, len(groups))
    assert sides_by_count("seed", groups[::-1] * 2, validation=validation, test=test) == sides
