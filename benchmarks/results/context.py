"""Where pastes are lost to the detector, what context adds to the localizer, and its cost. Prints tables."""

import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from benchmarks.results import lab
from context_jax import PhotoJudge, SceneJudge, load_judge, load_scene_judge
from context_jax.pastes import FOREIGN, MISPLACED, Paste
from context_jax.photo_trial import DEGRADATIONS, SAME_OBJECT, SAVED, Trial, outcome
from detection import Resizing, Selection, load_detector
from forgery_core.images.levels import ALARM_SHARE
from forgery_core.localization import Localizer
from forgery_core.scores import tables
from forgery_data.degradations import Photo
from forgery_data.layouts import prepared
from forgery_data.layouts.boxes import iou
from forgery_data.spec import LayoutSpec
from msed_jax import load_localizer

_SIDES, _THRESHOLDS = (320, 480, 800), (0.7, 0.1)
_MARKED_SHARE_OF_BOX = 0.25


def losses(pastes: Sequence[Paste], scene: SceneJudge, localizer: Localizer) -> str:
    detector, ids = load_detector("detr"), np.array(list(scene.categories))
    ways: dict[str, list[tuple[bool, bool]]] = {}
    for paste in pastes:
        photo, truth = SAVED(paste.photo()), paste.cut_out.outline.category_id
        size, seen = np.tile(photo.shape[1::-1], 2), {}
        for side in _SIDES:
            found = detector.at(Resizing(side, side * 5 // 3)).detect(photo)
            for threshold in _THRESHOLDS:
                sure = found.scores > threshold
                seen[f"DETR at {side} pixels, over {threshold}"] = (
                    found.boxes[sure] / size,
                    found.category_ids[sure],
                )
        survey = scene.surveyor(photo)
        seen["at 320, then on a crop"] = survey.boxes[: len(survey.alone)], ids[survey.alone.argmax(1)]
        boxes = _marked_boxes(localizer, photo)
        classes = scene.surveyor.by_crops(photo, boxes).argmax(1) if len(boxes) else []
        seen["the localizer's regions, then on a crop"] = boxes, ids[classes]
        for way, (boxes, names) in seen.items():
            on_paste = iou(boxes, paste.box) >= SAME_OBJECT
            ways.setdefault(way, []).append((bool(on_paste.any()), truth in names[on_paste]))
    rows = [(way, *map(tables.share, zip(*each, strict=True))) for way, each in ways.items()]
    return tables.markdown(("foreign pastes", "boxed", "with the right class"), rows)


def beside_the_localizer(trial: Trial, scene: SceneJudge, localizer: Localizer) -> str:
    def degraded(photo: Photo) -> Photo:
        return DEGRADATIONS["JPEG 30"](DEGRADATIONS["halved"](SAVED(photo)))

    def finds(paste: Paste) -> tuple[bool, bool]:
        marked = localizer(photo := degraded(paste.photo())) >= 0.5
        left, top, right, bottom = (paste.box * np.tile(photo.shape[1::-1], 2)).round().astype(int)
        is_marked = marked[top:bottom, left:right].mean() > _MARKED_SHARE_OF_BOX
        return bool(is_marked), outcome(scene, photo, paste)["named"]

    def alarms(photo: Photo) -> tuple[bool, bool]:
        return bool((localizer(photo) >= 0.5).mean() > ALARM_SHARE), scene(photo)["flagged"]

    pastes = [paste for paste in trial.pastes if paste.kind in (FOREIGN, MISPLACED)][::4]
    groups = {
        "foreign or misplaced": [finds(paste) for paste in pastes],
        "untouched": [alarms(degraded(host.read())) for host in trial.hosts],
    }
    rows = [
        (name, *map(tables.share, zip(*((a, b, b and not a) for a, b in pairs), strict=True)))
        for name, pairs in groups.items()
    ]
    return tables.markdown(("halved, JPEG 30", "the localizer", "context", "context alone"), rows)


def cost(photos: Sequence[Photo], scene: SceneJudge) -> str:
    detector = load_detector("detr", resizing=Resizing(480, 800), selection=Selection(0.7))
    judges: list[Callable[[Photo], object]] = [PhotoJudge(detector, load_judge()), scene]
    seconds = np.zeros((2, len(judges)))
    for attempt in seconds:  # The first compiles.
        for photo in photos:
            for index, judge in enumerate(judges):
                start = time.process_time()
                judge(photo)
                attempt[index] += (time.process_time() - start) / len(photos)
    plain, with_scene = seconds[-1]
    return (
        f"A photo takes {with_scene:.2f} core-seconds, {with_scene / plain:.2f}x the set model's {plain:.2f}."
    )


def _marked_boxes(localizer: Localizer, photo: Photo) -> np.ndarray:
    marked = (localizer(photo) >= 0.5).astype(np.uint8)
    parts = cv2.connectedComponentsWithStats(marked)[2][1:]
    corner, extent = np.hsplit(parts[parts[:, cv2.CC_STAT_AREA] > ALARM_SHARE * marked.size, :4], 2)
    return np.hstack([corner, corner + extent]) / np.tile(photo.shape[1::-1], 2)


def main() -> None:
    given = lab.parser(__doc__).parse_args()
    raw = lab.Lab(given.manual_dir, given.runs).raw
    usual = prepared.load(LayoutSpec(), "train", manual_dir=given.manual_dir, data_dir=None)
    validation, test = Trial.open("validation", usual, raw), Trial.open("test", usual, raw)
    scene, localizer = load_scene_judge(), load_localizer()
    foreign = [paste for paste in validation.pastes if paste.kind == FOREIGN][::2]
    print(cost([host.read() for host in test.hosts[::4]], scene), flush=True)
    print(beside_the_localizer(test, scene, localizer), flush=True)
    print(losses(foreign, scene, localizer))


if __name__ == "__main__":
    main()
