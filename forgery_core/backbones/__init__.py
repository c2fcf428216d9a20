"""Feature extractors and their published weights."""
