"""Which of a detector's categories are which of a dataset's."""

from collections.abc import Iterable, Mapping


def match_categories(
    category_ids: Iterable[int], names: Mapping[int, str], dataset: Mapping[int, str]
) -> dict[int, int]:
    """The dataset's id for each of the detector's that it has.

    Names decide, since datasets number the same things differently. Without names, ids do.
    """
    if not names:
        return {number: number for number in category_ids if number in dataset}
    by_name = {name.casefold(): number for number, name in dataset.items()}
    matched = {
        number: number if dataset.get(number) == name else by_name.get(name.casefold())
        for number, name in names.items()
    }
    return {ours: theirs for ours, theirs in matched.items() if theirs is not None}
