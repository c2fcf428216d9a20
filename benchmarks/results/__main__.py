"""Measures what `docs/results.md` reports, and writes it with its plots. A rerun reuses what is done."""

from pathlib import Path

from benchmarks.results import edits, lab, maps, trainings, verdicts
from forgery_core.runtime import storage
from forgery_scan.fusion import HEADS


def main() -> None:
    arguments = lab.parser(__doc__).parse_args()
    shared = lab.Lab(arguments.manual_dir, arguments.runs)
    ablation, curves = trainings.ablation(shared)
    paper_recipe, history = trainings.paper_recipe(shared)
    swept, sweep = maps.sweep(shared)
    page = (
        Path(__file__)
        .with_name("page.md")
        .read_text(encoding="utf-8")
        .format(
            **maps.localization(shared),
            **verdicts.tables_of(shared),
            edits=edits.table(shared, HEADS),
            copy_move=maps.copy_move(shared),
            laptop_runs=trainings.laptop_runs(shared),
            design=trainings.design(shared),
            ablation=ablation,
            paper_recipe=paper_recipe,
            swept=swept,
        )
    )
    files = {
        "results.md": page.encode(),
        "pictures/ablation.png": curves,
        "pictures/robustness.png": sweep,
        "pictures/coverage.png": history,
    }
    for name, contents in files.items():
        storage.write_whole(lab.DOCS / name, contents)


if __name__ == "__main__":
    main()
