"""COCO JSON: labels and detections, in and out."""
