"""Measures the masks made from boxes against true masks.

python -m tools.mask_quality DATA
"""

import argparse

import numpy as np
from pycocotools import mask as coco_mask

from gloam.data.formats import open_dataset
from gloam.masks.labelling import with_masks
from gloam.support.devices import choose_device


def mask_ious(dataset, source):
    """One IoU for each object with a true mask. A mask left out as implausible counts as 0."""
    remade = with_masks(dataset, source, choose_device())
    return np.array(
        [
            coco_mask.iou([made.mask], [truth], [False])[0, 0] if made.mask else 0.0
            for sample, twin in zip(dataset.samples, remade.samples, strict=True)
            for given, made in zip(sample.instances, twin.instances, strict=True)
            if not given.crowd and (truth := sample.mask_of(given))
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    dataset = open_dataset(parser.parse_args().data)
    for source in ("box", "sam"):
        for split in dataset.splits or [None]:
            ious = mask_ious(dataset.split(split), source)
            print(
                f"{source} masks, split {split or 'all'}: mean IoU {ious.mean():.3f} over {len(ious)} objects"
            )


if __name__ == "__main__":
    main()
