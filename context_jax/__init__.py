"""Scorers that find the object that does not belong in a scene."""
