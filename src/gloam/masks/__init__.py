"""Masks made from boxes."""
