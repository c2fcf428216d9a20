"""What `context_jax.main` does in each mode."""

import functools
from typing import Literal

import jax
from ml_collections import ConfigDict

from context_jax import benchmark as benchmarking
from context_jax import networks, photo_trial, training
from context_jax.judge import Judge, Verdict, read_weights, shipped_weights
from context_jax.photos import PhotoJudge
from context_jax.prediction import PredictionJob
from context_jax.report import in_classes_of, report_test
from detection.detections import Selection
from detection.detector import Detector
from detection.loading import load_detector
from detection.resizing import Resizing
from forgery_core import cluster, configs, results, storage
from forgery_core.errors import UserError
from forgery_core.runner import Options
from forgery_core.training import console, workdir
from forgery_core.training.plan import TrainSettings, global_batch
from forgery_core.weights import Weights
from forgery_data.fingerprints import of_json, same_everywhere
from forgery_data.generated.pool import coco_originals
from forgery_data.layouts import prepared
from forgery_data.layouts.spec import LayoutSpec
from forgery_data.locations import manual_root


def train(config: ConfigDict, options: Options) -> int | None:
    # These refuse a wrong setting before the data is read.
    global_batch(configs.build(TrainSettings, config.train), jax.device_count())
    verdict = configs.build(Verdict, config.verdict)
    start = _open_weights(config, options, may_be_shipped=False) if options.weights else None
    test = _open_layouts(config, options, "test") if config.data.test_json else None
    dataset = _open_layouts(config, options, "train")
    if test:
        try:
            in_classes_of(test, dataset.categories)
        except UserError as error:
            raise UserError(f"{error} To train with no test, pass --config.data.test_json=") from error
    exit_code = training.train(config, options, dataset, start)
    if exit_code is None and test:
        best = cluster.on_lead(lambda: read_weights(options.workdir))
        cluster.on_lead(lambda: report_test(best, Judge(best, verdict), test, options.workdir, own=True))
    return exit_code


def evaluate(config: ConfigDict, options: Options) -> None:
    cluster.require_one_process("eval")
    stored = _open_weights(config, options, may_be_shipped=True)
    judge, own = _judge(stored, config), options.names_workdirs_best() and not options.overrides
    report_test(stored, judge, _open_layouts(config, options, "test"), options.workdir, own=own)


def predict(config: ConfigDict, options: Options) -> int:
    inputs, output = options.prediction_paths("FILE.jsonl")
    job = PredictionJob(inputs, output)
    # A workdir has no other use here, so one that was named must hold the weights.
    stored = _open_weights(config, options, may_be_shipped=options.workdir_is_default)
    lines = job.run(_judge(stored, config), functools.partial(_open_detector, config, options))
    flagged, judged, failed = (
        sum(bool(line.get(key)) for line in lines) for key in ("flagged", "judged", "error")
    )
    console.say(
        f"Judged {judged} of {len(lines)} image(s) and flagged {flagged}. "
        f"{len(lines) - judged - failed} had too few objects, and {failed} could not be read. Wrote {output}"
    )
    return 1 if failed else 0


def benchmark(config: ConfigDict, options: Options) -> None:
    cluster.require_one_process("benchmark")
    stored = _open_weights(config, options, may_be_shipped=True)
    given = Judge(stored)
    shipped = {name: Judge(shipped_weights(name)) for name in networks.NETWORKS if name != config.scorer}
    judges = {config.scorer: given} | {
        name: judge for name, judge in shipped.items() if judge.categories == given.categories
    }
    dataset = _open_layouts(config, options, "test")
    table = benchmarking.run(judges, in_classes_of(dataset, given.categories))
    settings = {"weights": stored.digest(), "dataset": dataset.identity}
    _publish(options, "benchmark", settings, table, benchmarking.as_markdown(table))


def paste(config: ConfigDict, options: Options) -> None:
    cluster.require_one_process("paste")
    originals = coco_originals(manual_root(options.manual_dir, options.data_dir), parts=["val2017"])
    pastes = photo_trial.paste_cut_outs([original for original in originals if original.split == "test"])
    stored = _open_weights(config, options, may_be_shipped=True)
    outcomes = photo_trial.run(PhotoJudge(_open_detector(config, options), _judge(stored, config)), pastes)
    settings = {key: config.to_dict()[key] for key in ("detector", "detect", "resizing", "verdict")}
    settings |= {"weights": stored.digest(), "photos": len(pastes)}
    _publish(options, "paste", settings, outcomes, photo_trial.as_markdown(outcomes))


def _publish(options: Options, name: str, settings: dict, scores: dict, text: str) -> None:
    with workdir.visit(options.workdir) as folder:
        path = folder.root / "evaluations" / f"{name}-{of_json(settings)[:8]}.json"
        storage.write_json(path, {"format_version": results.FORMAT_VERSION, **settings, "test": scores})
    print(f"{text}\n\nWrote {folder.shown(path)}")


def _open_weights(config: ConfigDict, options: Options, *, may_be_shipped: bool) -> Weights:
    """`--weights`, or else the workdir's, or else the shipped ones. Sets the config's network to theirs."""
    shipped = functools.partial(shipped_weights, config.scorer) if may_be_shipped else None
    stored = cluster.on_lead(lambda: options.read_weights(read_weights, shipped))
    if (model := stored.description["model"]) != config.scorer:
        raise UserError(f"These are weights of {model}. Use --config=configs/{model}.py.")
    options.adopt(config.model, stored.description["architecture"])
    return stored


def _judge(stored: Weights, config: ConfigDict) -> Judge:
    return Judge(stored, configs.build(Verdict, config.verdict))


def _open_detector(config: ConfigDict, options: Options) -> Detector:
    """Resizes photos as the detector was trained to, unless a `--config.resizing` flag says otherwise."""
    asked = any(key.startswith("resizing.") for key in options.overrides)
    resizing = configs.build(Resizing, config.resizing) if asked else None
    return load_detector(
        config.detector, resizing=resizing, selection=configs.build(Selection, config.detect)
    )


def _open_layouts(config: ConfigDict, options: Options, part: Literal["train", "test"]) -> prepared.LayoutSet:
    spec = configs.build(LayoutSpec, config.data)
    dataset = same_everywhere(
        lambda: prepared.load(spec, part, manual_dir=options.manual_dir, data_dir=options.data_dir)
    )
    for note in dataset.notes:
        console.say(note)
    return dataset
