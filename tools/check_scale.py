"""The CPU time of `gloam check` on small made-up pictures, a fifth of them in val.

python -m tools.check_scale [--images 1000 10000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from gloam.data.audit import check
from tests.support import voc_xml


def write_pictures(folder, count):
    random = np.random.default_rng(count)
    for number in range(count):
        file = folder / ("train" if number % 5 else "val") / f"{number}.jpg"
        file.parent.mkdir(exist_ok=True)
        blobs = random.integers(0, 256, (12, 16, 3), np.uint8)
        cv2.imwrite(str(file), cv2.resize(blobs, (80, 60), interpolation=cv2.INTER_CUBIC))
        file.with_suffix(".xml").write_text(voc_xml())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", nargs="+", type=int, default=[1000, 10_000])
    for count in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as folder:
            write_pictures(Path(folder), count)
            start = time.process_time()
            problems = check(folder)["problems"]
            print(
                f"{count:,} images: {time.process_time() - start:.1f} CPU seconds, {len(problems)} problems"
            )


if __name__ == "__main__":
    main()
