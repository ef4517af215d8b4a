"""Times gloam and a peer in turn, on the same images and threads.

python -m tools.benchmark DATA [--exports] [--chart FILE.png]  the packaged models beside YOLO26, on a CPU
python -m tools.benchmark DATA --against r50 x101              from an image file to boxes, and to 100 masks
python -m tools.benchmark DATA --against r50 --jobs training   one optimiser step
python -m tools.benchmark DATA --against detr                  the default model against DETR

Each runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import torch

import gloam
from gloam.data.formats import open_dataset
from gloam.support.devices import choose_device
from tools import parity, peer
from tools.benchmark import contenders, worker, yolo
from tools.benchmark.contenders import Job


def race(job, makers, turns):
    """Each contender's median seconds and its `worker.report`."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in makers]
        for pool, make in zip(pools, makers, strict=True):
            pool.submit(worker.start, make, job).result()
        times = [[pool.submit(worker.time_turn, turn).result() for pool in pools] for turn in range(turns)]
        reports = [pool.submit(worker.report).result() for pool in pools]
    return [*zip(map(statistics.median, zip(*times, strict=True)), reports, strict=True)]


def show(title, rows):
    print(f"\n{title}: {rows[1][0] / rows[0][0]:.2f}x")
    limit = max(report.products_per_second for _, report in rows)
    for name, (median, report) in zip(("gloam", "peer"), rows, strict=True):
        pace, peak = f"{median:.4g} s, {1 / median:.3g} a second", report.peak_bytes / 2**30
        print(f"  {name}: {pace}, {peak:.2f} GiB at peak ({report.setting})")
        if report.stages:
            print("    " + ", ".join(f"{stage} {spent:.3g}" for stage, spent in report.stages.items()))
        if report.products:
            floor = report.products / limit
            print(
                f"    {report.products / 1e9:.0f} GMAC need {floor:.3g} s at the machine's "
                f"{limit / 1e9:.0f} GMAC/s: {floor / report.seconds:.0%} of that run",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="labelled images; training needs masks, or makes them")
    parser.add_argument("--against", nargs="+", choices=["detr", *peer.CONFIGS], help="instead of YOLO26")
    packaged = [name for name, model in gloam.models().items() if model.file.exists() and name != "coco"]
    parser.add_argument("--models", nargs="+", default=packaged, help="beside YOLO26: names or files")
    parser.add_argument("--exports", action="store_true", help="also both sides' OpenVINO exports")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=contenders.JOBS, default=["masks", "boxes"])
    parser.add_argument("--turns", type=int, default=10, help="images, or turns at training")
    parser.add_argument("--batch", type=int, default=4, help="for training")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="mmdet")
    device, dataset = choose_device(arguments.device), open_dataset(arguments.data)
    print(f"{arguments.turns} turns, {device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    if not arguments.against:
        with tempfile.TemporaryDirectory() as folder:
            options = arguments.models, arguments.turns, arguments.exports, arguments.chart
            yolo.compare(arguments.data, dataset, *options, Path(folder))
    for name in arguments.against or ():
        with tempfile.TemporaryDirectory() as folder:
            if name != "detr":
                contenders.save_seeded(name, dataset, Path(folder))
            for kind in ["boxes"] if name == "detr" else arguments.jobs:
                count = arguments.turns * (arguments.batch if kind == "training" else 1)
                chosen = parity.comparable(dataset, count, "auto" if kind == "training" else "box")
                job = Job(name, kind, chosen, arguments.batch, device, Path(folder))
                makers = contenders.for_job(job)
                # Two trainings at once need more memory than most machines have.
                heats = [[make] for make in makers] if kind == "training" else [makers]
                show(f"{name}, {kind}", [row for heat in heats for row in race(job, heat, arguments.turns)])


if __name__ == "__main__":
    main()
