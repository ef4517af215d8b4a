"""Improves the packaged models, with teachers on DINOv2-large."""
