"""What `detection.main` does in each mode."""

from pathlib import Path
from typing import Literal

import jax
from ml_collections import ConfigDict

from detection import given_weights, loading
from detection.prediction import PredictionJob
from detection.report import report_test
from detection.task import make_task
from forgery_core import cluster, configs
from forgery_core.errors import UserError
from forgery_core.runner import Options
from forgery_core.training import console, loop, workdir
from forgery_core.training.plan import TrainSettings, global_batch
from forgery_core.training.record import run_record
from forgery_data.coco import prepared
from forgery_data.coco.spec import CocoSpec
from forgery_data.fingerprints import same_everywhere

# Files may move, since the fingerprint covers their contents. The test set has no part in training.
_CHANGEABLE = [f"data.{part}_{kind}" for part in ("train", "test") for kind in ("json", "images")]


def train(config: ConfigDict, options: Options) -> int | None:
    if config.detector != loading.FASTER_RCNN:
        raise UserError(
            "DETR is not trained here. Use --mode=predict or --mode=eval, or configs/faster_rcnn.py."
        )
    settings, spec = configs.build(TrainSettings, config.train), configs.build(CocoSpec, config.data)
    global_batch(settings, jax.device_count())  # Refuses a batch that does not fit before the data is read.
    test = _open_photos(config, options, "test") if spec.test_json and not spec.overfit else None
    photos = _open_photos(config, options, "train")
    test = photos if spec.overfit else test
    start = given_weights.to_start_from(config, options)
    task = make_task(config, *prepared.training_and_validation(spec, photos), start)
    with workdir.claim(options.workdir, run_record(config, photos.fingerprint, start, _CHANGEABLE)) as folder:
        exit_code = loop.train(task, settings, folder, profile=options.profile)
        if exit_code is None and test is not None:
            best = cluster.on_lead(lambda: loading.read_weights(folder.root))
            detector = given_weights.configured_detector(best, config, options)
            report_test(best, detector, test, options.workdir, own=True)
    return exit_code


def evaluate(config: ConfigDict, options: Options) -> None:
    photos = _open_photos(config, options, "test")
    stored = given_weights.to_run(config, options, may_be_published=True)
    detector = given_weights.configured_detector(stored, config, options)
    report_test(
        stored, detector, photos, options.workdir, own=options.names_workdirs_best() and not options.overrides
    )


def predict(config: ConfigDict, options: Options, pictures: str | None = None) -> int:
    inputs, output = options.prediction_paths("FILE.json")
    job = PredictionJob(inputs, output, Path(pictures).expanduser() if pictures else None)
    # A workdir has no other use here, so one that was named must hold the weights.
    stored = given_weights.to_run(config, options, may_be_published=options.workdir_is_default)
    failed = job.run(given_weights.configured_detector(stored, config, options))
    done = len(job.file_names) - len(failed)
    console.say(f"Searched {done} photo(s) and skipped {len(failed)}. Wrote {output}")
    return 1 if failed else 0


def _open_photos(
    config: ConfigDict, options: Options, part: Literal["train", "test"]
) -> prepared.BoxedPhotos:
    spec = configs.build(CocoSpec, config.data)
    photos = same_everywhere(
        lambda: prepared.load(spec, part, manual_dir=options.manual_dir, data_dir=options.data_dir)
    )
    for note in photos.notes:
        console.say(note)
    return photos
