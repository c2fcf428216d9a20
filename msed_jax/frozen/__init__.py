"""MSED on a frozen DINOv2: what is computed once for a photo, and the head that learns from it."""
