"""Files, the console, threads and devices: nothing about detectors."""
