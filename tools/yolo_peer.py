"""Ultralytics, as a peer for tests and benchmarks: offline, reporting to nobody and installing nothing."""

import importlib
import os
import sys
from functools import cache
from pathlib import Path

from PIL import Image

FOLDER = Path(__file__).parents[1] / ".peer"


def is_installed():
    return (FOLDER / "ultralytics").is_dir()


@cache
def ultralytics():
    """The package. Its settings are kept in .peer, so that a user's own stay as they are."""
    if not is_installed():
        sys.exit("Ultralytics is not installed. Run 'make peer'.")
    os.environ |= {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "0",
        "YOLO_VERBOSE": "0",
        "YOLO_CONFIG_DIR": str(FOLDER / "settings"),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    sys.modules.setdefault("openvino_telemetry", None)
    sys.path.append(str(FOLDER))
    opener = Image.open
    package = importlib.import_module("ultralytics")
    Image.open = opener  # its own would try to install a plugin whenever a file is no picture
    if package.settings["sync"]:
        package.settings.update(sync=False)
    return package
