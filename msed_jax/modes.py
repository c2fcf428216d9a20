"""What `msed_jax.main` does in each mode."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from forgery_core import cluster, configs, results, weights
from forgery_core.cluster_evaluation import evaluate_everywhere, sample_sheet
from forgery_core.errors import UserError
from forgery_core.framing import Framing
from forgery_core.prediction import predict_files
from forgery_core.runner import Options
from forgery_core.training import console, loop
from forgery_core.training.plan import TrainSettings, global_batch
from forgery_core.training.workdir import RunRecord, Workdir, claim
from forgery_data import audit as auditing
from forgery_data import prepared
from forgery_data.spec import DataSpec
from msed_jax.compute import Compute
from msed_jax.localizer import MSEDLocalizer, abstract_model, read_description
from msed_jax.task import collapse_warning, make_task

# Files may move, since the fingerprint covers their contents.
_CHANGEABLE = (
    *(f"data.{name}" for name in ("images", "masks", "benco", "imd2020", "authentic")),
    *(f"compute.{field.name}" for field in dataclasses.fields(Compute)),
)
_SHOWN = 8


def train(config: ConfigDict, options: Options) -> int | None:
    settings = configs.build(TrainSettings, config.train)
    batch_size = global_batch(settings, jax.device_count())
    if config.select_on not in ("validation", "test"):
        raise UserError(f"select_on is 'validation' or 'test', not {config.select_on!r}.")
    start = _open_weights(options.weights, config, options) if options.weights else None
    dataset = _open_dataset(config, options)
    parts = ("train",) if config.select_on == "validation" else ("train", "validation")
    _require_forgeries(dataset, "train", config.select_on)
    trained_on = [*(start.description.get("trained_on", []) if start else []), _identify(config, dataset)]
    task = make_task(
        config,
        dataset.split(*parts, authentic=config.train_on_authentic),
        dataset.split(config.select_on, authentic=False),
        start=start.tensors if start else None,
        provenance={"trained_on": trained_on, "selected_on": config.select_on},
    )
    facts = {
        "global_batch": batch_size,
        "dataset_fingerprint": dataset.fingerprint,
        "initial_weights": start.digest() if start else None,
    }
    with claim(options.workdir, RunRecord(config.to_dict(), facts, _CHANGEABLE)) as workdir:
        if (exit_code := loop.train(task, settings, workdir, profile=options.profile)) is not None:
            return exit_code
        if dataset.split("test"):
            best = cluster.on_lead(lambda: weights.load(workdir.best_weights))
            _test(best, dataset, config, options, own=True)
    return None


def evaluate(config: ConfigDict, options: Options) -> None:
    stored = _open_weights(options.weights or options.workdir, config, options)
    dataset = _open_dataset(config, options)
    _require_forgeries(dataset, "test")
    own = (
        Path(options.weights or options.workdir).resolve()
        in (Path(options.workdir).resolve(), Workdir(options.workdir).best_weights.resolve())
        and stored.description.get("trained_on", [])[-1:] == [_identify(config, dataset)]
        and _framing(stored, options) == read_description(stored.description)[1]
    )
    _test(stored, dataset, config, options, own=own)


def predict(config: ConfigDict, options: Options) -> int:
    _require_one_process("predict")
    if not options.inputs or not options.output:
        raise UserError("--mode=predict needs --input=PHOTO_OR_FOLDER and --output=FOLDER.")
    localizer = _localizer(
        _open_weights(options.weights or options.workdir, config, options), config, options
    )
    inputs, output = [Path(path).expanduser() for path in options.inputs], Path(options.output).expanduser()
    report = predict_files(localizer, inputs, output)
    console.say(f"Predicted on {report.done} photo(s) and skipped {len(report.failed)}. See {output}.")
    return 1 if report.failed else 0


def audit(config: ConfigDict, options: Options) -> None:
    _require_one_process("audit")
    spec, output = configs.build(DataSpec, config.data), Workdir(options.workdir).root
    print(auditing.audit(spec, manual_dir=options.manual_dir, data_dir=options.data_dir, output=output))


def _test(
    stored: weights.Weights,
    dataset: prepared.PreparedDataset,
    config: ConfigDict,
    options: Options,
    *,
    own: bool,
) -> None:
    localizer = _localizer(stored, config, options)
    tally = evaluate_everywhere(localizer, dataset.split("test"), progress=True)
    description = stored.description
    report = {
        "test": tally.summary(),
        "selected_on": description.get("selected_on"),
        "dataset": _identify(config, dataset),
        "weights": {"digest": stored.digest()}
        | {key: description.get(key) for key in ("step", "validation", "trained_on", "architecture")},
        "framing": dataclasses.asdict(localizer.framing),
        "notes": [*dataset.notes, *_leak_notes(description, _identify(config, dataset))],
    }

    def publish() -> None:
        sheet = sample_sheet(
            localizer, dataset.split("test", authentic=False) or dataset.split("test"), _SHOWN
        )
        path = results.store(Workdir(options.workdir), report, tally, sheet, own=own)
        print("\n".join([results.summarize(report["test"]), *report["notes"], f"Wrote {path}"]))
        if warning := collapse_warning(report["test"]):
            console.warn(warning)

    cluster.on_lead(publish)


def _leak_notes(description: Mapping[str, Any], tested: Mapping[str, str]) -> list[str]:
    notes = []
    trained_on = description.get("trained_on", [])
    if description.get("selected_on") == "test":
        notes.append(
            f"The weights were chosen on the test split of {trained_on[-1]['name']}, which flatters scores on it."
        )
    family = tested["name"].rstrip("1")
    if any(other != tested and other["name"].rstrip("1") == family for other in trained_on):
        notes.append(
            f"The weights were trained on another split or version of {family}, which may include these photos."
        )
    return notes


def _open_weights(location: str, config: ConfigDict, options: Options) -> weights.Weights:
    """Also sets the config's network to that of the weights."""
    stored = cluster.on_lead(lambda: weights.load(weights.locate(location)))
    for name, value in dataclasses.asdict(read_description(stored.description)[0]).items():
        if options.overrides.get(f"model.{name}", value) != value:
            raise UserError(f"The weights are of a network with {name} {value}. Drop --config.model.{name}.")
        config.model[name] = value
    return stored


def _framing(stored: weights.Weights, options: Options) -> Framing:
    """The weights' own, unless the command line says otherwise."""
    asked = {
        key.removeprefix("framing."): value
        for key, value in options.overrides.items()
        if key.startswith("framing.")
    }
    return dataclasses.replace(read_description(stored.description)[1], **asked)


def _localizer(stored: weights.Weights, config: ConfigDict, options: Options) -> MSEDLocalizer:
    method = configs.build(Compute, config.compute).convolution
    template = abstract_model(read_description(stored.description)[0], method=method)
    return MSEDLocalizer(weights.filled(template, stored.tensors), _framing(stored, options))


def _open_dataset(config: ConfigDict, options: Options) -> prepared.PreparedDataset:
    spec = configs.build(DataSpec, config.data)
    return prepared.load_everywhere(spec, manual_dir=options.manual_dir, data_dir=options.data_dir)


def _identify(config: ConfigDict, dataset: prepared.PreparedDataset) -> dict[str, str]:
    return {"name": config.data.name, "protocol": config.data.protocol, "fingerprint": dataset.fingerprint}


def _require_forgeries(dataset: prepared.PreparedDataset, *splits: str) -> None:
    for split in splits:
        if not dataset.split(split, authentic=False):
            raise UserError(
                f"The {split} split has no forgeries. {' '.join(dataset.notes)} --mode=audit shows what was found."
            )


def _require_one_process(mode: str) -> None:
    if jax.process_count() > 1:
        raise UserError(f"--mode={mode} runs in one process. Start it without a cluster.")
