"""Faster R-CNN with a feature pyramid, as torchvision builds it."""
