"""The training runs that the page reports, started if they are missing, and the ablations."""

import io
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import short_localizer
from benchmarks.results.lab import Lab, parser
from forgery_core.scores import tables

_SEEDS = (0, 1, 2)
_PAPERS_COVERAGE = (0.951, 0.961)
_ARMS = {"three heads": True, "final head alone": False}
_DESIGN_SCORES = {
    "f1": "mean F1",
    "f1_casia1": "CASIA v1",
    "f1_diffusion-removal": "diffusion removals",
    "f1_magicbrush": "MagicBrush",
    "image_auc": "image AUC",
}


def finished(lab: Lab, name: str, config: str, *flags: str) -> Path:
    workdir = lab.runs / name
    if not (workdir / "results.json").exists():
        raw = [f"--manual_dir={lab.manual_dir}"] if lab.manual_dir else []
        command = [sys.executable, "-m", "msed_jax.main", f"--config={config}", f"--workdir={workdir}"]
        subprocess.run([*command, *raw, *flags], check=True)
    return workdir


def laptop_runs(lab: Lab) -> str:
    rows = []
    for name, config in {"coverage-small": "configs/coverage.py:small", "demo": "configs/demo.py"}.items():
        test = _test(finished(lab, name, config))
        scores = (tables.with_interval(test[key], test["intervals"][key]) for key in ("auc", "f1"))
        alarms = f"{round(test['false_alarm_rate'] * test['authentic_images'])} of {test['authentic_images']}"
        rows.append(
            (f"`{Path(config).name}`", test["images"], *scores, f"{test['f1_all_forged']:.3f}", alarms)
        )
    return tables.markdown(
        ("config", "test forgeries", "`auc`", "`f1`", "`f1_all_forged`", "false alarms"), rows
    )


def paper_recipe(lab: Lab) -> tuple[str, bytes]:
    """A table of test scores under each definition, and a PNG of the curves."""
    workdir = finished(lab, "coverage", "configs/coverage.py")
    ablated = finished(lab, "coverage-final", "configs/coverage.py", "--config.loss.multi_supervision=False")

    def row(title: str, run: Path, *keys: str) -> tuple[str, ...]:
        test = _test(run)
        return title, *(
            f"`{key}` {tables.with_interval(test[key], test['intervals'].get(key))}" for key in keys
        )

    rows = [
        row("the mean over images", workdir, "f1", "auc"),
        row("the same, supervising the final head alone", ablated, "f1", "auc"),
        row("pooled over images, as the paper says it does", workdir, "f1_pooled", "auc_pooled"),
        row(
            "pooled, over both classes and of the hard mask",
            workdir,
            "f1_both_classes_pooled",
            "auc_hard_mask_pooled",
        ),
        (*row("marking everything", workdir, "f1_all_forged"), 0.5),
        ("the paper's Table 1, quoted", *_PAPERS_COVERAGE),
    ]
    curves = (workdir / "pictures/history.png").read_bytes()
    return tables.markdown(("COVERAGE, test (25)", "F1", "AUC"), rows), curves


def ablation(lab: Lab) -> tuple[str, bytes]:
    """A table of test scores, and a PNG of the validation curves."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels, rows = dict(zip(("f1", "auc"), figure.subplots(1, 2), strict=True)), []
    for colour, (arm, supervised) in enumerate(_ARMS.items()):
        flags = f"--config.loss.multi_supervision={supervised}"
        workdirs = [
            finished(
                lab,
                f"ablation-{supervised}-{seed}".lower(),
                "configs/localizer.py:small",
                flags,
                f"--config.train.seed={seed}",
            )
            for seed in _SEEDS
        ]
        cells = []
        for name, axes in panels.items():
            scores = [_test(workdir)[name] for workdir in workdirs]
            cells.append(f"{statistics.fmean(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})")
            for workdir in workdirs:
                axes.plot(
                    *_curve(workdir, name),
                    ".-",
                    color=f"C{colour}",
                    label=arm if workdir is workdirs[0] else None,
                )
            axes.set(xlabel="epoch", ylabel=f"validation {name}", xticks=_curve(workdirs[0], name)[0])
            axes.grid(alpha=0.3, visible=True)
        rows.append((arm, *cells))
    panels["f1"].legend()
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=90)
    return tables.markdown(
        ("supervised", "test `f1`: mean (seeds)", "test `auc`: mean (seeds)"), rows
    ), encoded.getvalue()


def design(lab: Lab) -> str:
    """Validation scores of short runs, each without one part. A second seed shows what chance does."""
    rows = []
    for variant, seed in sorted([("whole", 1), *((variant, 0) for variant in short_localizer.VARIANTS)]):
        config, flag = f"{short_localizer.__file__}:{variant}", f"--config.train.seed={seed}"
        workdir = finished(lab, f"design-{variant}-{seed}", config, flag)
        scores = (_curve(workdir, name)[1, -1] for name in _DESIGN_SCORES)
        title = variant.replace("self_", "self-").replace("_", " ") + ", another seed" * seed
        rows.append((title, *(f"{score:.3f}" for score in scores)))
    return tables.markdown(("validation", *_DESIGN_SCORES.values()), rows)


def _test(workdir: Path) -> dict[str, Any]:
    return json.loads((workdir / "results.json").read_text())["test"]


def _curve(workdir: Path, name: str) -> np.ndarray:
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return np.transpose(
        [(row["epoch"], row[f"validation/{name}"]) for row in rows if f"validation/{name}" in row]
    )


if __name__ == "__main__":
    given = parser("Prints the ablation of the localizer's design.").parse_args()
    print(design(Lab(given.manual_dir, given.runs)))
