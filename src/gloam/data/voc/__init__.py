"""Pascal VOC, the format of RTTS."""
