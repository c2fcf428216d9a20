"""MSED, the multi-supervised encoder-decoder that marks forged pixels."""
