"""Models as ONNX and OpenVINO files: writing them, and running them."""
