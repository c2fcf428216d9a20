"""The tables about where an edit is."""

from typing import Any

from benchmarks.results import trainings
from benchmarks.results.lab import Lab
from forgery_core.localization import Example
from forgery_core.scores import tables
from forgery_data.degradations import Degradation
from forgery_scan import evaluate
from forgery_scan.cues import CUES, LOCALIZER, networks
from msed_jax.localizer import load_localizer

_EVERY_NTH_SWEPT = 4


def localization(lab: Lab) -> dict[str, str]:
    def forged(name: str, protocol: str) -> list[Example]:
        return [example for example in lab.split(name, "test", protocol) if example.mask.any()]

    sets = {
        "CASIA v1, test hosts": forged("casia1", "default"),
        "COVERAGE, test": forged("coverage", "default"),
        "COVERAGE, all": forged("coverage", "test"),
        "Columbia": forged("columbia", "test"),
    }
    trained = load_localizer(trainings.finished(lab, "coverage-small", "configs/coverage.py:small"))
    # True for what was trained or developed on COVERAGE's other 75.
    methods = {
        "ELA": (lab.cue("ela"), False),
        "NOI1": (lab.cue("noi1"), False),
        "CFA1": (lab.cue("cfa1"), False),
        "copy-move": (lab.cue("copy_move"), True),
        "MSED, `coverage.py:small`": (
            CUES[LOCALIZER].using(networks.of_localizer(trained.examine), ""),
            True,
        ),
        "localizer, `commercial`": (lab.cue("commercial"), False),
        "localizer, `research`": (lab.cue("research"), False),
    }
    scores = {
        method: [
            None if saw_coverage and title == "COVERAGE, all" else evaluate.score(cue.examine, examples)
            for title, examples in sets.items()
        ]
        for method, (cue, saw_coverage) in methods.items()
    }
    titles = [f"{title} ({len(examples)})" for title, examples in sets.items()]
    rows = {
        key: [(method, *(_cell(each, key) for each in row)) for method, row in scores.items()]
        for key in ("f1", "auc")
    }
    rows["f1"].insert(
        0, ("marking everything", *(f"{each['f1_all_forged']:.3f}" for each in scores["ELA"] if each))
    )
    declined = [
        (method, *(each and each["not_applicable"] for each in scores[method]))
        for method in ("ELA", "NOI1", "CFA1")
    ]
    return {key: tables.markdown([f"`{key}`", *titles], rows[key]) for key in rows} | {
        "declined": tables.markdown(["not applicable", *titles], declined)
    }


def copy_move(lab: Lab) -> str:
    rows = []
    for title, splits in {"test": ["test"], "development": ["train", "validation"]}.items():
        examples = [example for split in splits for example in lab.split("coverage", split, "with_source")]
        scores = evaluate.score(lab.cue("copy_move").examine, examples)
        count = scores["authentic_images"]
        alarms = tables.share([index < round(scores["false_alarm_rate"] * count) for index in range(count)])
        rows.append((f"{title} ({scores['images']})", _cell(scores, "f1"), alarms))
    return tables.markdown(("COVERAGE", "`f1` against forged or source", "originals with an alarm"), rows)


def sweep(lab: Lab) -> tuple[int, bytes]:
    """How many forgeries were swept, and a PNG."""
    examples = [example for example in lab.split("casia1", "test") if example.mask.any()][::_EVERY_NTH_SWEPT]
    conditions = {
        text: evaluate.Degraded(examples, Degradation.parse(text)) for text in evaluate.SWEEP.split(",")
    }
    curves = {
        name: {
            text: evaluate.score(lab.cue(method).examine, each)
            for text, each in ({evaluate.CLEAN: examples} | conditions).items()
        }
        for name, method in {"localizer": "research", "ELA": "ela", "NOI1": "noi1"}.items()
    }
    return len(examples), evaluate.plot(curves)


def _cell(scores: dict[str, Any] | None, key: str) -> str:
    return tables.with_interval(scores[key], scores["intervals"][key]) if scores else ""
