"""Forgeries made from ordinary photos, with exact masks."""
