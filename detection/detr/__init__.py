"""DETR, for inference."""
