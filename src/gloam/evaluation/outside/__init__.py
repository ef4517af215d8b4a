"""Detections that were made elsewhere: which image, and which class, each one means."""
