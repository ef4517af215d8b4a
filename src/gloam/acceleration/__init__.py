"""Turns a plain model into a faster one. Without this folder, everything still works."""
