"""A scorer for photos, which sees the background and weighs uncertain detections."""
