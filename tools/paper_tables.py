"""The paper's Tables 1-4 and Figure 10, beside its own figures. Run it again to resume.

python -m tools.paper_tables --out DIR [--exdark DATA] [--rtts DATA] [--cure-tsd DATA] [--stride N]
    [--images N] [--epochs N] [--config FILE.toml] [--seeded-backbones] [--device D]
"""

import argparse
import json
import os
import random
import resource
import statistics
import sys
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from safetensors.torch import save_file

import gloam
from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.data.leaks import SeenImages
from gloam.data.pixels import loaders
from gloam.data.splits import for_scoring
from gloam.model import backbones
from gloam.support.devices import choose_device
from gloam.support.files import write_json
from gloam.support.wording import percent, split_title
from gloam.training.presets import PRESETS
from tools.paper_steps import seeded_backbone
from tools.processes import apart

TITLES = {"exdark": "ExDark", "rtts": "RTTS", "cure_tsd": "CURE-TSD"}
SCORES = {"ap": "AP50:95", "ap50": "AP50", "ap_small": "small", "ap_medium": "medium", "ap_large": "large"}
PUBLISHED = {"exdark": (71, 94, 57, 69, 75), "rtts": (52, 81, 26, 40, 57), "cure_tsd": (43, 55, 12, 26, 53)}
# On ExDark: AP50:95, AP50, memory in GB and frames a second, on a GPU that the paper does not name.
BACKBONES = {"paper-r50": (68, 93, 8.2, 5.8), "paper-r101": (69, 94, 10.2, 5.5), "paper": (71, 94, 11.4, 5.0)}
_TIMED_IMAGES = 20


def measure(data, folder, preset, stride, device, **options):
    """Trains, then scores the last epoch on test, or on val where there is none: val chooses nothing."""
    gloam.train(data, preset=preset, out=folder, stride=stride, device=device, resume=True, **options)
    # A rerun may have little or nothing left to train, so the highest peak is kept.
    peak = folder / "memory.json"
    memory = max(_peak_memory(choose_device(device)), json.loads(peak.read_text()) if peak.exists() else 0)
    write_json(peak, memory)
    detector = gloam.load(folder / "last.safetensors", device=device)
    dataset = open_dataset(data, stride=stride)
    split = "test" if {"train", "test"} <= set(dataset.splits) else "val"
    metrics = gloam.evaluate(data, detector, split=split, stride=stride)
    scored = for_scoring(dataset, split, SeenImages.from_notes(detector.traits.notes))[1].samples[
        :_TIMED_IMAGES
    ]
    seconds = []
    for load in loaders([scored[0], *scored]):  # the first warms up
        pixels, start = load(), time.perf_counter()
        detector(pixels, score=detector.finder.config.least_score, masks=True)
        seconds.append(time.perf_counter() - start)
    return {"metrics": metrics, "memory": memory, "fps": 1 / statistics.median(seconds[1:])}


def _peak_memory(device):
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


def run(out, sources, images=None, stride=1, **options):
    """(data set, preset) -> what `measure` found."""
    results = {}
    for name, data in sources.items():
        step = stride if name == "cure_tsd" else 1
        if images:
            data, step = _sample(data, step, images, out / f"{name}.json"), 1
        for preset in BACKBONES if name == "exdark" else ["paper"]:
            file = out / f"{name}-{preset}.json"
            if not file.exists():
                # A process of its own, so that the peak memory is this run's alone.
                measured = apart(measure, data, file.with_suffix(""), preset, step, **options)
                write_json(file, measured, indent=2)
            results[name, preset] = json.loads(file.read_text())
    return results


def _sample(data, stride, images, file):
    dataset = open_dataset(data, stride=stride)
    chosen = set()
    for split in dataset.splits or [None]:
        labelled = [sample for sample in dataset.split(split).samples if sample.instances]
        chosen.update(map(id, random.Random(0).sample(labelled, min(images, len(labelled)))))
    write_labels(dataset.having(sample for sample in dataset.samples if id(sample) in chosen), file)
    return file


def tables(results):
    lines = []
    for number, (name, published) in enumerate(PUBLISHED.items(), 1):
        rows = [["Published (split not stated)", *published]]
        if result := results.get((name, "paper")):
            rows.append([_label(result), *(percent(result["metrics"][key]) for key in SCORES)])
        else:
            rows.append(["gloam: not measured", *[""] * len(SCORES)])
        lines += _table(f"Table {number}: {TITLES[name]}", ["", *SCORES.values()], rows)
    rows = []
    for preset, published in BACKBONES.items():
        backbone = PRESETS[preset].model.backbone
        rows.append([backbone, "Published", *published])
        if result := results.get(("exdark", preset)):
            scores = (percent(result["metrics"][key]) for key in ("ap", "ap50"))
            rows.append(
                [backbone, _label(result), *scores, f"{result['memory']:.1f}", f"{result['fps']:.2f}"]
            )
    header = ["Backbone", "", "AP50:95", "AP50", "Training memory (GB)", "FPS (batch 1, with masks)"]
    return "\n".join(lines + _table("Table 4: backbones on ExDark", header, rows))


def _label(result):
    metrics = result["metrics"]
    split = split_title(metrics["split"], metrics.get("split_note"))
    return f"gloam ({split}; {metrics['images']} images)"


def _table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return [f"## {title}", "", *(f"| {' | '.join(map(str, cells))} |" for cells in lines), ""]


def iou_curves(results):
    """The paper gives its curves only as a picture, so just their published AP50 is marked."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for (name, preset), result in results.items():
        if preset == "paper":
            by_iou = result["metrics"]["by_iou"]
            points = [float(iou) for iou in by_iou], [100 * ap for ap in by_iou.values()]
            (line,) = axes.plot(*points, "o-", label=f"{TITLES[name]}: {_label(result)}")
            axes.plot(
                0.5, PUBLISHED[name][1], "*", color=line.get_color(), label=f"{TITLES[name]}: published"
            )
    axes.set(xlabel="IoU threshold", ylabel="AP", ylim=(-2, 100))
    axes.legend(fontsize="small")
    return figure


def _supply_seeded_backbones(folder):
    for preset in BACKBONES:
        name = PRESETS[preset].model.backbone
        file = folder / backbones.BACKBONES[name].weights.repository / "model.safetensors"
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file(seeded_backbone(name), file)
    os.environ["GLOAM_PRETRAINED"] = str(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    for name, title in TITLES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="DATA", help=f"the {title} download")
    parser.add_argument("--stride", type=int, default=1, help="take one CURE-TSD frame in this many")
    parser.add_argument("--images", type=int, help="for a trial: this many labelled images of each split")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--config", type=Path, help="changes to the paper's settings")
    parser.add_argument("--seeded-backbones", action="store_true", help="for a trial: not ImageNet's weights")
    parser.add_argument("--device")
    options = vars(parser.parse_args())
    out, settings = options.pop("out"), {key: str(value) for key, value in options.items() if value}
    if not (sources := {name: data for name in TITLES if (data := options.pop(name))}):
        parser.error("give at least one of --exdark, --rtts and --cure-tsd")
    record = out / "options.json"
    if any(out.glob("*/settings.json")) and json.loads(record.read_text()) != settings:
        parser.error(f"{out} was started with other options, which {record} lists. Choose another --out")
    write_json(record, settings)
    if options.pop("seeded_backbones"):
        _supply_seeded_backbones(out / "seeded")

    results = run(out, sources, **options)
    iou_curves(results).savefig(out / "figure-10.png", dpi=150)
    device = choose_device(options["device"])
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    stated = ", ".join(f"{key} {value}" for key, value in settings.items() if key not in TITLES)
    text = f"Measured on {hardware}, with {stated}.\n\n{tables(results)}"
    (out / "tables.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
