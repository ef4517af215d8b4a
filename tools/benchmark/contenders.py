"""What each side does in one turn. `run` returns how many images or steps that was."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

import gloam
from gloam.data.dataset import Dataset
from gloam.media.images import read_image
from gloam.model.config import ModelConfig
from gloam.support.defaults import SCORE
from gloam.support.devices import inference_dtype, precision
from gloam.training.batches import semantic_map
from gloam.training.examples import load_example
from gloam.training.feeding import Feeder
from gloam.training.optimizer import Optimizer
from gloam.training.presets import PRESETS
from gloam.training.views import View
from gloam.weights.model_file import load_model, save_model
from tools import peer
from tools.detr import Detr

JOBS = ("masks", "boxes", "training")
_RATE = 1e-6  # so that both sides' weights, and with them the number of positive RoIs, stay the same
_CARD_STEPS = 20  # in one turn, so that loading overlaps with training as it does in a run
_LESS_WORK = "too few detections, as after an overflow in float16, would shorten the job"


class Job(NamedTuple):
    model: str
    kind: str
    dataset: Dataset
    batch: int
    device: torch.device
    folder: Path


def for_job(job):
    if job.kind == "training":
        return GloamTraining, PeerTraining
    return GloamDetection, DetrDetection if job.model == "detr" else PeerDetection


def save_seeded(name, dataset, folder):
    settings = peer.config(name, dataset.classes)
    model = peer.seeded_model(settings, dataset.samples[0].path)
    torch.save(model.state_dict(), folder / "peer.pth")
    save_model(peer.as_gloam(settings, model, dataset.classes).model, folder / "model.safetensors", {})


def _peer_model(job):
    settings = peer.config(job.model, job.dataset.classes)
    model = peer.build(settings)
    model.load_state_dict(torch.load(job.folder / "peer.pth"), assign=True)
    return settings, model.to(job.device)


class _Contender:
    settings = ("its defaults",)

    def __init__(self, job):
        self.job = job
        self.turns = len(job.dataset.samples) // (job.batch if job.kind == "training" else 1)

    def use(self, setting):
        pass

    def stages(self):
        """Rows of a stage's name, an object, and a method of it whose time belongs to that stage."""
        return []

    def source(self, turn):
        """A file on a CPU. A card is timed from decoded pixels."""
        return (self._paths if self.job.device.type == "cpu" else self._decoded)[turn % self.turns]

    def read_sources(self):
        self._paths = [sample.path for sample in self.job.dataset.samples]
        self._decoded = [] if self.job.device.type == "cpu" else [*map(read_image, self._paths)]

    def steps(self, turn):
        count, size = 1 if self.job.device.type == "cpu" else _CARD_STEPS, self.job.batch
        starts = [(turn + step) % self.turns * size for step in range(count)]
        return [[View(sample) for sample in self.job.dataset.samples[at : at + size]] for at in starts]


class GloamDetection(_Contender):
    def __init__(self, job):
        super().__init__(job)
        self.read_sources()
        self.detector = gloam.load(None if job.model == "detr" else job.folder, device=str(job.device))

    def run(self, turn):
        score = SCORE if self.job.model == "detr" else self.detector.finder.config.least_score
        found = self.detector(self.source(turn), score=score, masks=self.job.kind == "masks")
        assert found.masks is not None or self.job.kind == "boxes"  # reading them pastes them at full size
        assert self.job.model == "detr" or len(found) == self.detector.finder.config.most_detections, (
            _LESS_WORK
        )
        return 1

    def stages(self):
        engine = self.detector.finder.engine
        model, engine.replays = engine.network, None  # a replay's stages cannot be timed
        return [
            ("backbone", model.backbone, "frozen_features"),
            ("backbone", model.backbone, "forward"),
            ("pyramid", model.pyramid, "forward"),
            ("proposals", model.rpn, "forward"),
            ("proposals", model.rpn, "propose"),
            *[("semantic", model.semantic, method) for method in ("forward", "embed") if model.semantic],
            ("boxes", model.cascade, "detect"),
            ("masks", model.cascade, "stage_masks"),
        ]


class PeerDetection(_Contender):
    settings = ("as published", "norms folded", "norms folded, channels last")

    def __init__(self, job):
        super().__init__(job)
        self.read_sources()
        self.config, self.model = _peer_model(job)
        self.published = None  # copied only once the peak memory has been read
        self.model.eval()
        if job.kind == "boxes":
            self.model.roi_head.mask_head = None
        torch.backends.cudnn.benchmark = True

    def use(self, setting):
        from mmcv.cnn import fuse_conv_bn

        self.published = self.published or copy.deepcopy(self.model.backbone).cpu()
        backbone = copy.deepcopy(self.published).to(self.job.device)
        self.model.backbone = fuse_conv_bn(backbone) if "folded" in setting else backbone
        self.model.to(memory_format=_layout(setting))

    @torch.inference_mode()
    def run(self, turn):
        batch = peer.test_batch(self.config, self.model, self.source(turn))
        with precision(self.job.device, inference_dtype(self.job.device)):
            found = self.model(**batch, mode="predict")[0].pred_instances.cpu()
        assert len(found) == self.config.model.test_cfg.rcnn.max_per_img, _LESS_WORK
        return 1

    def stages(self):
        model, heads = self.model, self.model.roi_head
        return [
            ("backbone", model.backbone, "forward"),
            ("pyramid", model.neck, "forward"),
            ("proposals", model.rpn_head, "predict"),
            *([("semantic", heads.semantic_head, "forward")] if heads.with_semantic else []),
            ("boxes", heads, "predict_bbox"),
            ("masks", heads, "predict_mask"),
        ]


class DetrDetection(_Contender):
    def __init__(self, job):
        super().__init__(job)
        self.read_sources()
        self.detr = Detr(job.device)

    def run(self, turn):
        with precision(self.job.device, inference_dtype(self.job.device)):
            self.detr(self.source(turn), SCORE)
        return 1


class GloamTraining(_Contender):
    """With loading. On a CPU in float32 as the peer is, though gloam would use bfloat16 where it can."""

    def __init__(self, job):
        super().__init__(job)
        preset, model = PRESETS["paper-r50"], load_model(job.folder).model.place(job.device)
        recipe = replace(preset.recipe, mixed_precision=job.device.type == "cuda")
        self.optimizer, self.feeder = Optimizer(model, recipe, preset.loss), Feeder(model, recipe)

    def run(self, turn):
        plan = self.steps(turn)
        for parts in self.feeder.batches(plan):
            self.optimizer.step(parts, _RATE, seed=turn)
        return len(plan)


class PeerTraining(_Contender):
    """Its batches are loaded before the clock starts."""

    settings = ("as published", "channels last")

    def __init__(self, job):
        super().__init__(job)
        self.model = _peer_model(job)[1].train()
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.SGD(weights, _RATE, momentum=0.9, weight_decay=1e-4)
        self.scaler = torch.GradScaler(job.device.type, enabled=job.device.type == "cuda")
        self.loaded = {}
        for sample in job.dataset.samples:
            example = load_example(View(sample), read_image(sample.path), ModelConfig())
            self.loaded[sample.name] = example, semantic_map(example, 1, len(job.dataset.classes))
        torch.backends.cudnn.benchmark = True

    def use(self, setting):
        self.model.to(memory_format=_layout(setting))

    def run(self, turn):
        plan = self.steps(turn)
        for views in plan:
            batch = peer.train_batch(
                self.model, *zip(*(self.loaded[view.sample.name] for view in views), strict=True)
            )
            self.optimizer.zero_grad()
            with precision(self.job.device, inference_dtype(self.job.device)):
                loss, _ = self.model.parse_losses(self.model(**batch, mode="loss"))
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
        return len(plan)


def _layout(setting):
    return torch.channels_last if "channels last" in setting else torch.contiguous_format
