"""CVAT XML 1.1, in its form for images."""
