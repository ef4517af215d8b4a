"""Synthetic bad conditions."""
