"""Kills a training at random moments, resumes it each time, and compares it with an unbroken one.

python -m tools.kills DATA --config FILE.toml [--kills 20] [--epochs 6]

Set `save_seconds = 0` in the file, so that many kills land inside a save.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safetensors.torch import load_file


def start(arguments, out):
    command = [sys.executable, "-m", "gloam", "train", *map(str, arguments), "--out", out, "--resume"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def first_step(process):
    """Waits for the training proper to begin. None if the run had nothing left to do."""
    for line in process.stderr:
        if " from step " in line:
            return int(line.partition(" from step ")[2].partition(",")[0])
    return None


def finish(process):
    errors = process.communicate()[1]
    if process.returncode:
        raise RuntimeError(errors)


def survive(arguments, folder, kills, seed=0):
    """The step that each killed run had resumed from, and the largest difference between the two runs."""
    chance, began = random.Random(seed), time.monotonic()
    first_step(process := start(arguments, folder / "unbroken"))
    start_up = time.monotonic() - began
    finish(process)
    training = time.monotonic() - began - start_up

    steps = []
    while len(steps) < kills:
        with start(arguments, folder / "killed") as process:
            early = chance.random() < 0.2
            step = None if early else first_step(process)
            time.sleep(chance.uniform(0, start_up if early else 1.6 * training / kills))
            if process.poll() is not None:
                finish(process)
                if steps:
                    break
                # The machine has grown quicker since the unbroken run, so nothing was tested yet.
                shutil.rmtree(folder / "killed")
                start_up, training = start_up / 2, training / 2
                continue
            process.kill()
            steps.append(step)
    finish(start(arguments, folder / "killed"))
    return steps, max(_difference(folder, name) for name in ("last.safetensors", "model.safetensors"))


def _difference(folder, name):
    unbroken, killed = (load_file(folder / run / name) for run in ("unbroken", "killed"))
    return max(float((unbroken[key] - killed[key]).abs().max()) for key in {*unbroken, *killed})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        steps, difference = survive([*arguments, "--device", "cpu"], Path(folder), options.kills)
    print(f"{len(steps)} kills, of runs that began at steps {steps} (None: killed while starting)")
    print(f"The largest difference in any weight or optimiser tensor is {difference:.1e}")
    sys.exit(len(steps) < options.kills or difference > 1e-5)


if __name__ == "__main__":
    main()
