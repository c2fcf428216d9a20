"""Pairs a file's or a detector's categories with a scorer's, by name."""

from collections.abc import Mapping

from detection.category_matching import match_categories
from forgery_core.errors import UserError


def classes_of(categories: Mapping[int, str], known: Mapping[int, str]) -> dict[int, int]:
    """The class of each category id that is known. Class n is the nth of `known`."""
    classes = {number: position for position, number in enumerate(known)}
    return {theirs: classes[ours] for theirs, ours in match_categories(categories, categories, known).items()}


def unknown_category(
    place: str, number: int, categories: Mapping[int, str], known: Mapping[int, str]
) -> UserError:
    examples = ", ".join(map(repr, list(known.values())[:3]))
    return UserError(
        f"{place} has the category {categories[number]!r} (id {number}), which the scorer does not know. "
        f"Categories are paired by name, as in {examples}. Rename it, or train a scorer on yours."
    )
