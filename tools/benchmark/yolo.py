"""The packaged models beside YOLO26, from a file to its boxes.

Ultralytics never runs in the main process: it would lower its threads, and those of all that it starts.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, chdir, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import yaml

import gloam
from gloam.detectors.foreign.yolo import onnx_metadata
from gloam.support.defaults import SCORE
from gloam.support.extras import library
from tools import yolo_peer
from tools.benchmark.chart import draw
from tools.processes import apart

_ROOT = Path(__file__).parents[2]
_SIZES = "nsml"
_RIVALS = {"small": "YOLO26s"}  # any other model's is YOLO26m
_ROUNDS = 3
_SETTLING_SECONDS = 0.5  # the last contender's threads spin for a moment after its turn
_YOLO_COMMAND = (
    "from tools import yolo_peer; yolo_peer.ultralytics(); from ultralytics import cfg; cfg.entrypoint()"
)


class Gloam(NamedTuple):
    model: str
    precision: str = "auto"

    def load(self):
        detector = gloam.load(self.model, precision=self.precision, device="cpu")
        return detector, detector.precision


class Yolo(NamedTuple):
    model: str

    def load(self):
        model = yolo_peer.ultralytics().YOLO(self.model, task="detect")
        return lambda path: model.predict(path, conf=SCORE, device="cpu", verbose=False), "as installed"


@cache
def _loaded(contender):
    return contender.load()


def _turn(contender, paths, threads):
    """Seconds for a picture, and the precision. It runs in the contender's own process."""
    detect, precision = _loaded(contender)
    if torch.get_num_threads() != threads:  # Ultralytics leaves itself one core fewer
        torch.set_num_threads(threads)
    time.sleep(_SETTLING_SECONDS)
    start = time.perf_counter()
    for path in paths:
        detect(path)
    return (time.perf_counter() - start) / len(paths), precision


@contextmanager
def _racing(contenders, paths):
    """Yields each one's precision, and a function that times some of them in turns."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in contenders}

        def turn(name):
            return pools[name].submit(_turn, contenders[name], paths, torch.get_num_threads()).result()

        # The first turn loads the model, and makes kernels for each picture's shape.
        yield (
            {name: turn(name)[1] for name in contenders},
            lambda names: _medians(names, lambda one: turn(one)[0]),
        )


def _medians(names, seconds):
    rounds = [{name: seconds(name) for name in names} for _ in range(_ROUNDS)]
    return {name: statistics.median(one[name] for one in rounds) for name in names}


@contextmanager
def _one_core_taken():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def _save_yolo(file):
    yolo_peer.ultralytics().YOLO("yolo26m.yaml").save(file)


def _whole_commands(model, photo, folder):
    """Each reads one photo, and saves it with its boxes drawn. Both have bytecode, as after `pip install`."""
    apart(_save_yolo, folder / "yolo26m.pt")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    environment["PYTHONPATH"] = os.pathsep.join([str(_ROOT), str(Path(gloam.__file__).parents[1])])
    commands = {
        "gloam": ["-m", "gloam", "detect", photo, "--model", model, "--device", "cpu"],
        "YOLO26m": [
            "-c",
            _YOLO_COMMAND,
            "predict",
            "model=yolo26m.pt",
            f"source={photo}",
            "device=cpu",
            f"project={folder}",
        ],
    }

    def seconds(name):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *commands[name]], cwd=folder, env=environment, check=True, capture_output=True
        )
        return time.perf_counter() - start

    for name in commands:
        seconds(name)
    return _medians(commands, seconds)


def _exports(model, data, folder):
    ours = gloam.export(model, to="openvino", int8=data, out=folder / "export")
    return {"export": Gloam(str(ours)), "YOLO26m in OpenVINO": Yolo(str(apart(_export_yolo, folder)))}


def _export_yolo(folder):
    """By ONNX, since Ultralytics' own way to OpenVINO needs torch.jit.trace, which PyTorch no longer has."""
    with chdir(folder):
        graph = folder / yolo_peer.ultralytics().YOLO("yolo26m.yaml").export(
            format="onnx", simplify=False, device="cpu"
        )
    (theirs := folder / "yolo26m_openvino_model").mkdir()
    library("openvino").save_model(
        library("openvino").Core().read_model(graph), theirs / "yolo26m.xml", False
    )
    (theirs / "metadata.yaml").write_text(yaml.safe_dump(dict(onnx_metadata(graph))))
    return theirs


def compare(data, dataset, models, count, exports, chart, folder):
    """Prints the table. The first of `models` is the one whose other rows are measured."""
    samples = dataset.samples[:: max(1, len(dataset.samples) // count)][:count]
    paths, first = [str(sample.path.resolve()) for sample in samples], models[0]
    sources = {name: name if name in gloam.models() else str(Path(name).resolve()) for name in models}
    peers = {f"YOLO26{size}": Yolo(f"yolo26{size}.yaml") for size in _SIZES}
    contenders = {name: Gloam(source) for name, source in sources.items()} | peers
    contenders["exact"] = Gloam(sources[first], "float32")
    contenders |= _exports(sources[first], data, folder) if exports else {}
    with _racing(contenders, paths) as (precisions, race):
        quiet = race(contenders)
        with _one_core_taken():
            busy = race([first, "YOLO26m"])
    commands = _whole_commands(sources[first], paths[0], folder)

    def row(job, ours, peer, theirs, remarks=("", "")):
        times = [f"{1000 * one:,.0f} ms{remark}" for one, remark in zip((ours, theirs), remarks, strict=True)]
        print(f"| {job} | {times[0]} | {peer} | {times[1]} | **{theirs / ours:.2f}** |")

    print("\n| Job | gloam | Peer | Its time | Times as fast |\n|---|---|---|---|---|")
    for name in models:
        rival = _RIVALS.get(name, "YOLO26m")
        row(f"`{name}`, in {precisions[name]}", quiet[name], rival, quiet[rival])
    row(f"`{first}`, in float32", quiet["exact"], "YOLO26m", quiet["YOLO26m"])
    slower = [f", {busy[name] / quiet[name]:.1f}x slower" for name in busy]
    row(f"`{first}`, with one core taken", busy[first], "YOLO26m", busy["YOLO26m"], slower)
    row("The whole command on one photo", commands["gloam"], "YOLO26m", commands["YOLO26m"])
    if exports:
        peer = "YOLO26m in OpenVINO"
        row(f"`{first}` exported to OpenVINO, in {precisions['export']}", quiet["export"], peer, quiet[peer])
    print("\n" + ", ".join(f"{name} {1000 * quiet[name]:,.0f} ms" for name in peers))
    if chart:
        draw(chart, {name: quiet[name] for name in models}, {name: quiet[name] for name in peers})
