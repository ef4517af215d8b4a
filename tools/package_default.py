"""Makes a `fast` run's model the packaged default.

python -m tools.package_default RUN
"""

import argparse

from gloam.weights.model_file import DEFAULT_FILE, load_model, save_thin_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    model, notes, _ = load_model(parser.parse_args().run)
    save_thin_model(model, DEFAULT_FILE, notes)
    print(f"Wrote {DEFAULT_FILE}: {DEFAULT_FILE.stat().st_size / 1e6:.1f} MB, epoch {notes['epoch']}")
