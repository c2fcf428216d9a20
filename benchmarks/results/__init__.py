"""Fits the scan's fusion, and regenerates `docs/results.md`."""
