"""Datasets in COCO's format: photos with labelled boxes."""
