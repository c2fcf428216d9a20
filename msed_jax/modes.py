"""What `msed_jax.main` does in each mode."""

import dataclasses

import jax
from ml_collections import ConfigDict

from forgery_core import cluster, configs, weights
from forgery_core.compute import Compute
from forgery_core.errors import UserError
from forgery_core.prediction import predict_files
from forgery_core.runner import Options
from forgery_core.training import console, loop, workdir
from forgery_core.training.plan import TrainSettings, global_batch
from forgery_data import audit as auditing
from forgery_data.fingerprints import same_everywhere
from forgery_data.prepared import PreparedDataset, load
from forgery_data.spec import DataSpec
from msed_jax.given_weights import make_localizer, open_weights
from msed_jax.report import report_test
from msed_jax.task import make_task

# Files may move, since the fingerprint covers their contents.
_CHANGEABLE = (
    *(f"data.{name}" for name in ("images", "masks", "benco", "imd2020", "authentic")),
    *(f"compute.{field.name}" for field in dataclasses.fields(Compute)),
)
# The splits that are trained on, by the one that chooses the best weights.
_TRAINING_SPLITS = {"validation": ("train",), "test": ("train", "validation")}


def train(config: ConfigDict, options: Options) -> int | None:
    settings = configs.build(TrainSettings, config.train)
    batch_size = global_batch(settings, jax.device_count())
    if config.select_on not in _TRAINING_SPLITS:
        raise UserError(f"select_on is one of {list(_TRAINING_SPLITS)}, not {config.select_on!r}.")
    start = open_weights(config, options) if options.weights else None
    dataset = _open_dataset(config, options, needed=("train", config.select_on))
    trained_on = [*(start.description.get("trained_on", []) if start else []), dataset.identity]
    task = make_task(
        config,
        dataset.split(*_TRAINING_SPLITS[config.select_on], authentic=config.train_on_authentic),
        dataset.split(config.select_on, authentic=False),
        start=start.tensors if start else None,
        provenance={"trained_on": trained_on, "selected_on": config.select_on},
    )
    facts = {
        "global_batch": batch_size,
        "dataset_fingerprint": dataset.fingerprint,
        "initial_weights": start.digest() if start else None,
    }
    with workdir.claim(options.workdir, workdir.RunRecord(config.to_dict(), facts, _CHANGEABLE)) as folder:
        exit_code = loop.train(task, settings, folder, profile=options.profile)
        if exit_code is None and dataset.split("test"):
            best = cluster.on_lead(lambda: weights.load(weights.locate(folder.root)))
            report_test(
                best, make_localizer(best, config, options), dataset, options.workdir, workdirs_best=True
            )
    return exit_code


def evaluate(config: ConfigDict, options: Options) -> None:
    stored = open_weights(config, options)
    dataset = _open_dataset(config, options, needed=("test",))
    localizer = make_localizer(stored, config, options)
    report_test(stored, localizer, dataset, options.workdir, workdirs_best=options.names_workdirs_best())


def predict(config: ConfigDict, options: Options) -> int:
    inputs, output = options.prediction_paths("FOLDER")
    localizer = make_localizer(open_weights(config, options), config, options)
    report = predict_files(localizer, inputs, output)
    console.say(f"Predicted on {report.done} photo(s) and skipped {len(report.failed)}. See {output}")
    return 1 if report.failed else 0


def audit(config: ConfigDict, options: Options) -> None:
    cluster.require_one_process("audit")
    spec = configs.build(DataSpec, config.data)
    with workdir.visit(options.workdir) as folder:
        text = auditing.audit(
            spec, manual_dir=options.manual_dir, data_dir=options.data_dir, output=folder.root
        )
    print(text.removesuffix(str(folder.root)) + folder.location)


def _open_dataset(config: ConfigDict, options: Options, needed: tuple[str, ...]) -> PreparedDataset:
    spec = configs.build(DataSpec, config.data)
    dataset = same_everywhere(lambda: load(spec, manual_dir=options.manual_dir, data_dir=options.data_dir))
    for split in needed:
        if not dataset.split(split, authentic=False):
            notes = " ".join(dataset.notes)
            raise UserError(f"The {split} split has no forgeries. {notes} --mode=audit shows what was found.")
    console.say("\n".join(dataset.notes))
    return dataset
