"""Object detectors: photos in, labelled boxes out."""
