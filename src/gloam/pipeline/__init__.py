"""From sources to results: pictures, a detector, filters and sinks."""
