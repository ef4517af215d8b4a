"""Makes a run's model one of the packaged ones.

python -m tools.package_model NAME RUN [--size PX]
"""

import argparse

import gloam
from gloam.weights.model_file import load_model, save_thin_model

# DINOv2-base has four times the weights, so they are rounded more coarsely to fit the wheel.
_TRUNK_STEPS = {"dinov2-small": 0.3, "dinov2-base": 1.0}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=gloam.models())
    parser.add_argument("run")
    parser.add_argument("--size", type=int, help="to work at, if not the one that it was trained at")
    arguments = parser.parse_args()
    record, (model, notes, _) = gloam.models()[arguments.name], load_model(arguments.run)
    model.config = model.config.at_size(arguments.size)
    save_thin_model(
        model, record.file, notes | {"terms": [record.terms]}, _TRUNK_STEPS[model.config.backbone]
    )
    print(f"Wrote {record.file}: {record.file.stat().st_size / 1e6:.1f} MB")
