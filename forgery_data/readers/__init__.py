"""One reader for each raw download: it finds the files, pairs them and splits them."""
