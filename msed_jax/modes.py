"""What `msed_jax.main` does in each mode."""

from collections.abc import Callable

import jax
from ml_collections import ConfigDict

from forgery_core import cluster, configs, weights
from forgery_core.errors import UserError
from forgery_core.prediction import predict_files
from forgery_core.runner import Options
from forgery_core.training import console, loop, workdir
from forgery_core.training.plan import TrainSettings, global_batch
from forgery_core.training.record import run_record
from forgery_core.training.task import Task
from forgery_data import audit as auditing
from forgery_data.fingerprints import same_everywhere
from forgery_data.locations import prepared_root
from forgery_data.prepared import PreparedDataset, load
from forgery_data.spec import DataSpec
from msed_jax.frozen.features import Backbone
from msed_jax.frozen.localizer import FrozenLocalizer
from msed_jax.frozen.training import cached_task
from msed_jax.given_weights import make_localizer, open_weights
from msed_jax.model import RESNET, Architecture
from msed_jax.report import report_test
from msed_jax.task import make_task

# Files may move, since the fingerprint covers their contents.
_LOCATIONS = ("images", "masks", "benco", "imd2020", "authentic", "photos", "outlines")
_CHANGEABLE = ["backbone_file", "shipped", *(f"data.{name}" for name in _LOCATIONS)]
# The splits that are trained on, by the one that chooses the best weights.
_TRAINING_SPLITS = {"validation": ("train",), "test": ("train", "validation")}


def train(config: ConfigDict, options: Options) -> int | None:
    settings = configs.build(TrainSettings, config.train)
    global_batch(settings, jax.device_count())  # Refuses a batch that does not fit before the data is read.
    if config.select_on not in _TRAINING_SPLITS:
        raise UserError(f"select_on is one of {list(_TRAINING_SPLITS)}, not {config.select_on!r}.")
    start = open_weights(config, options) if options.weights else None
    dataset = _open_dataset(config, options, needed=("train", config.select_on))
    task_of_run, fingerprint = _plan_task(config, options, dataset, start)
    with workdir.claim(options.workdir, run_record(config, fingerprint, start, _CHANGEABLE)) as folder:
        task = task_of_run()
        exit_code = loop.train(task, settings, folder, profile=options.profile)
        if exit_code is None and dataset.split("test"):
            best = cluster.on_lead(lambda: weights.load(weights.locate(folder.root)))
            localizer = make_localizer(best, config, options)
            if isinstance(localizer, FrozenLocalizer):
                localizer.keep_features_in(prepared_root(options.data_dir))
            report_test(best, localizer, dataset, options.workdir, workdirs_best=True)
    return exit_code


def evaluate(config: ConfigDict, options: Options) -> None:
    stored = open_weights(config, options, may_be_shipped=True)
    dataset = _open_dataset(config, options, needed=("test",))
    localizer = make_localizer(stored, config, options)
    report_test(stored, localizer, dataset, options.workdir, workdirs_best=options.names_workdirs_best())


def predict(config: ConfigDict, options: Options) -> int:
    inputs, output = options.prediction_paths("FOLDER")
    # A workdir has no other use here, so one that was named must hold the weights.
    stored = open_weights(config, options, may_be_shipped=options.workdir_is_default)
    localizer = make_localizer(stored, config, options)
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


def _plan_task(
    config: ConfigDict, options: Options, dataset: PreparedDataset, start: weights.Weights | None
) -> tuple[Callable[[], Task], str]:
    """The task's maker, which may take long, and the fingerprint of all that the task reads."""
    extra = _open_generated(config, options)
    used = [*extra, dataset]
    earlier = start.description.get("trained_on", []) if start else []
    provenance = {
        "trained_on": [*earlier, *(data.identity for data in used)],
        "selected_on": config.select_on,
    }
    training = dataset.split(*_TRAINING_SPLITS[config.select_on], authentic=config.train_on_authentic)
    validation = dataset.split(config.select_on, authentic=False)
    if configs.build(Architecture, config.model).backbone == RESNET:
        tensors = start.tensors if start else None
        task = make_task(config, training, validation, start=tensors, provenance=provenance)
        return lambda: task, dataset.fingerprint
    if "views" not in config:
        raise UserError("A head on DINOv2 is trained with configs/localizer.py. Set its --config.data.name.")
    backbone = Backbone(config.backbone_file)
    sets = [(training, config.views), *((data.split("train"), 1) for data in extra)]
    return (
        lambda: cached_task(
            config, backbone, sets, validation, start, options.data_dir, provenance=provenance
        ),
        "+".join([*(data.fingerprint for data in used), backbone.identity["digest"]]),
    )


def _open_generated(config: ConfigDict, options: Options) -> list[PreparedDataset]:
    """The forgeries that are generated beside the dataset, if the config asks for any."""
    if not config.get("generated") or config.model.backbone == RESNET:
        return []
    spec = DataSpec(
        "generated", photos=config.data.photos, outlines=config.data.outlines, count=config.generated
    )
    return [same_everywhere(lambda: load(spec, manual_dir=options.manual_dir, data_dir=options.data_dir))]


def _open_dataset(config: ConfigDict, options: Options, needed: tuple[str, ...]) -> PreparedDataset:
    spec = configs.build(DataSpec, config.data)
    dataset = same_everywhere(lambda: load(spec, manual_dir=options.manual_dir, data_dir=options.data_dir))
    for split in needed:
        if not dataset.split(split, authentic=False):
            notes = " ".join(dataset.notes)
            raise UserError(f"The {split} split has no forgeries. {notes} --mode=audit shows what was found.")
    console.say("\n".join(dataset.notes))
    return dataset
