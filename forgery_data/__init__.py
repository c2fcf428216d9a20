"""Forgery datasets: readers for raw downloads, splits, prepared sets and the audit."""
