"""Network layers in NHWC, with lowerings that are fast on a CPU."""
