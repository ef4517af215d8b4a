"""Hybrid Task Cascade, one file for each part."""
