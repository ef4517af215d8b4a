"""LabelMe JSON: one file for each image."""
