"""Importing MMDetection's HTC checkpoints."""
