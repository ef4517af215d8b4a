"""Other makers' detectors behind the protocol: hub models, YOLO files and a user's function."""
