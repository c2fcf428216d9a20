"""Layouts: which objects a scene has and where they are, without its pixels."""
