"""Photos in, a verdict and its evidence out. `docs/scan.md` is the manual."""

from forgery_scan.scanner import Result, Scanner, scan

__all__ = ["Result", "Scanner", "scan"]
