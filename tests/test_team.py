"""Two CPU processes under torchrun, on loopback."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import gloam
from gloam.data.formats import open_dataset
from gloam.masks.labelling import with_masks
from gloam.support.team import ALONE, cut, joined
from gloam.training.feeding import Feeder
from gloam.training.optimizer import Optimizer
from gloam.training.presets import PRESETS
from gloam.training.views import View
from tests import NARROW
from tests.narrow import NARROW_PRESET
from tests.support import CPU, SMALL_SETTINGS, coco_content, save_coco, small_model
from tools.kills import finish, first_step

ROOT = Path(__file__).parents[1]
EXACT = SMALL_SETTINGS + "mixed_precision = false"


def torchrun(*arguments, restarts=0, cwd=None):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--max-restarts",
        restarts,
    ]
    command = [*launcher, "--master-addr", "127.0.0.1", "--master-port", port, "-m", *arguments]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    return subprocess.Popen(
        [*map(str, command)],
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def gradients(scenes, team=ALONE, accumulate=1):
    """Of a batch of mixed sizes, of one whose second half is background, and of a single image."""
    dataset = with_masks(open_dataset(scenes).split("train"), "box", CPU)
    views = [View(sample, scale=1 + index % 4 / 3) for index, sample in enumerate(dataset.samples)]
    empty = [view._replace(sample=replace(view.sample, instances=())) for view in views[6:8]]
    fast, model = PRESETS["fast"], small_model(dataset.classes, backbone=NARROW)
    recipe = replace(fast.recipe, mixed_precision=False, cache_features=False)
    optimizer = Optimizer(model, recipe, replace(fast.loss, proposals=64, rois=32, positive_rois=8), team)
    results = []
    for parts in Feeder(model, recipe, team, accumulate).batches([views[:4], views[4:6] + empty, views[8:9]]):
        _, losses = optimizer.backward(parts, seed=7)
        results.append((losses, torch.cat([w.grad.flatten() for w in model.parameters() if w.requires_grad])))
    return results


def assert_same(results, expected):
    for (losses, gradient), (their_losses, their_gradient) in zip(results, expected, strict=True):
        error = float((gradient - their_gradient).norm() / their_gradient.norm())
        print(f"relative difference of the gradients: {error:.1e}")
        assert error < 1e-4
        torch.testing.assert_close(losses, their_losses)


@pytest.fixture(scope="module")
def alone_gradients(scenes):
    return gradients(scenes)


@pytest.fixture(scope="module")
def together(scenes, trained, narrow_weights, tmp_path_factory):
    """The folder of one job that does all that is not to be interrupted, since each start is slow."""
    folder = tmp_path_factory.mktemp("together")
    labels = save_coco(folder / "data/labels.json", coco_content(3))
    finish(torchrun("tests.test_team", scenes, trained.model, labels, cwd=folder))
    return folder


def test_shares_hold_every_item_once():
    for count in range(9):
        for size in range(1, 6):
            shares = cut(range(count), size)
            assert [item for share in shares for item in share] == [*range(count)]
            assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize("accumulate", [2, 3])
def test_a_batch_in_parts_has_the_whole_batchs_gradient(scenes, alone_gradients, accumulate):
    assert_same(gradients(scenes, accumulate=accumulate), alone_gradients)


def test_two_processes_equal_one_in_gradients_scores_and_masks(
    scenes, trained, alone_gradients, together, monkeypatch
):
    monkeypatch.chdir(together)
    labels = together / "data/labels.json"
    for rank in (0, 1):
        assert_same(torch.load(f"gradients-{rank}.pt"), alone_gradients)

    alone = gloam.evaluate(scenes, trained, split="train", out="alone", device="cpu")
    assert json.loads(Path("together/metrics.json").read_text()) == alone
    ours, theirs = (json.loads(Path(name, "detections.json").read_text()) for name in ("together", "alone"))
    assert (ours["images"], len(ours["annotations"])) == (theirs["images"], len(theirs["annotations"]))
    assert Path("together.json").read_text() == gloam.make_masks(labels, "alone.json").read_text()


def test_a_killed_or_terminated_rank_ends_the_job_which_then_resumes(scenes, together, tmp_path):
    (tmp_path / "exact.toml").write_text(EXACT)
    command = ["tests", "train", scenes, "--config", "exact.toml", "--masks", "box", "--epochs", 4]
    command += ["--device", "cpu", "--resume", "--out", "run"]
    job = torchrun(*command, restarts=1)
    steps = []
    for stop in (signal.SIGKILL, signal.SIGTERM):  # torchrun restarts after the first, and then gives up
        steps.append(first_step(job))
        next(line for line in job.stderr if line.startswith("Epoch"))
        ranks = psutil.Process(job.pid).children()
        next(rank for rank in ranks if rank.environ()["RANK"] == "1").send_signal(stop)
        assert not psutil.wait_procs(ranks, timeout=60)[1]
    job.communicate(timeout=60)
    assert job.returncode != 0
    job = torchrun(*command)
    steps.append(first_step(job))
    assert job.communicate()[0].count("model.safetensors") == 1
    assert 0 == steps[0] < steps[1] < steps[2]
    resumed, unbroken = (
        load_file(run / "last.safetensors") for run in (tmp_path / "run", together / "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken, atol=1e-5, rtol=0)


def fail_if_gloo_still_runs():
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        os._exit(3)


if __name__ == "__main__":
    scenes_folder, model_file, label_file = sys.argv[1:]
    atexit.register(fail_if_gloo_still_runs)
    with joined(CPU) as (members, _):
        torch.save(gradients(scenes_folder, members), f"gradients-{members.rank}.pt")
    gloam.evaluate(scenes_folder, model_file, split="train", out="together", device="cpu")
    gloam.make_masks(label_file, "together.json", device="cpu")
    PRESETS["fast"] = NARROW_PRESET
    gloam.train(
        scenes_folder, out="unbroken", config=tomllib.loads(EXACT), masks="box", epochs=4, device="cpu"
    )
    with pytest.raises(gloam.GloamError, match="Process 1 differs from process 0: data was 16 images"):
        gloam.evaluate(scenes_folder, model_file, split=["train", "val"][members.rank], device="cpu")
