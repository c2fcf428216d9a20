"""The real fusion, cues and context scorer, around stand-ins for the two networks that need the hub."""

import functools
import types

import numpy as np

from context_jax.judge import load_judge
from context_jax.photos import PhotoJudge
from detection.detections import Detections
from forgery_data.coco.categories import COCO_CATEGORIES
from forgery_scan import Scanner, examiners

ZEBRA_IN_AN_OFFICE = {
    74: (0.67, 0.69, 0.75, 0.76),
    76: (0.27, 0.67, 0.62, 0.81),
    24: (0.66, 0.19, 0.95, 0.54),
}


def scanner(marked=None, objects=None):
    """`marked` maps regions' slices, in pairs, to the localizer's probability there."""

    def localize(photo):
        probabilities = np.full(photo.shape[:2], 0.02, np.float32)
        for region, probability in marked or ():
            probabilities[region] = probability
        return probabilities

    def detect(photo):
        boxes = np.reshape(list((objects or {}).values()), (-1, 4)) * np.tile(photo.shape[1::-1], 2)
        return Detections(
            boxes, np.full(len(boxes), 0.9), np.array(list(objects or ()), int), np.ones(len(boxes), bool)
        )

    judge = PhotoJudge(
        types.SimpleNamespace(detect=detect, names=COCO_CATEGORIES), functools.cache(load_judge)()
    )
    classic = Scanner.open(["copy_move", "ela", "noi1", "cfa1"])
    networks = {
        "localizer": examiners.of_localizer(localize, "stand-in"),
        "context": examiners.of_context(judge, "stand-in"),
    }
    return Scanner(networks | classic.examiners, classic.fusion)
