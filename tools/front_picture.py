"""Draws the README's picture: the default model on four frames of GTSDB, which is free for any purpose.

python -m tools.front_picture GTSDB docs/roads.jpg
"""

import argparse
from pathlib import Path

from PIL import Image

import gloam

_FRAMES = "00400", "00088", "00106", "00309"  # at nightfall, in fog, in rain and by day
_BELOW_SKY = 0, 200, 1360, 800


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    detector = gloam.load()
    cells = [
        detector(next(arguments.data.rglob(f"{frame}.*")), masks=True).plot(brighten=False).crop(_BELOW_SKY)
        for frame in _FRAMES
    ]
    width, height = cells[0].size
    sheet = Image.new("RGB", (2 * width, 2 * height))
    for index, cell in enumerate(cells):
        sheet.paste(cell, (index % 2 * width, index // 2 * height))
    sheet.reduce(2).save(arguments.out, quality=88)


if __name__ == "__main__":
    main()
