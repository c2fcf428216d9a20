"""Scanning many files into one output folder."""
