"""The four lessons. COCO's come first, so that `coco` learns from nothing that has seen ExDark or DAWN."""

import gc
import time
from dataclasses import replace

import torch

from gloam.support.console import log
from gloam.training.feeding import Feeder
from gloam.training.presets import PRESETS
from gloam.weights.model_file import blank_model, filled
from tools.teach.grafting import grafted
from tools.teach.lesson import Pupil, planned, teach

TEACHER = "dinov2-large"
LOSS = replace(PRESETS["large"].loss, rois=160, positive_rois=56, mask_rois=6, teacher_weight=2.0)
_RECIPE = replace(
    PRESETS["large"].recipe,
    batch_size=32,
    warmup_steps=60,
    sides=(288, 384, 384, 448, 448, 576),
    weather=0.15,
    loader_processes=10,
    compile=True,
)
RECIPES = {
    TEACHER: replace(_RECIPE, batch_size=20, learning_rate=4e-4, trunk_rate=0.12, trunk_decay=0.91),
    "dinov2-base": replace(_RECIPE, learning_rate=5e-4, trunk_rate=0.16, trunk_decay=0.88),
    "dinov2-small": replace(_RECIPE, learning_rate=6e-4, trunk_rate=0.3, trunk_decay=0.9),
}
_ENDS = (0.08, 0.2, 0.44, 1.0)  # of each lesson, as shares of the time
_GRAFTING_BATCHES = 4


def course(models, trunk, coco, mixture, deadline):
    """Yields the name and the model of each that is finished. `trunk` is the teacher's published one."""
    start = time.time()
    lessons = ((seed, start + end * (deadline - start)) for seed, end in enumerate(_ENDS, 1))

    teacher = _teacher(models["coco"], trunk, coco, *next(lessons))
    yield "coco-teacher", teacher
    pupil = _windowed(models["coco"])
    _train([pupil], teacher, coco, *next(lessons))
    yield "coco", pupil
    teacher = _teacher(models["large"], teacher.backbone.trunk.state_dict(), mixture, *next(lessons))
    yield "teacher", teacher
    _train([models["large"], models["default"]], teacher, mixture, *next(lessons))
    yield from ((name, models[name]) for name in ("default", "large"))


def _teacher(source, trunk, dataset, seed, deadline):
    recipe = replace(RECIPES[TEACHER], loader_processes=_GRAFTING_BATCHES)
    plan = planned(dataset.samples, source.config, recipe, 0, seed)[:_GRAFTING_BATCHES]
    model = grafted(source, TEACHER, trunk, (part.images for (part,) in Feeder(source, recipe).batches(plan)))
    _train([model], None, dataset, seed, deadline)
    return model


def _train(models, teacher, dataset, seed, deadline):
    log.info(
        "Training %s on %d pictures",
        " and ".join(one.config.backbone for one in models),
        len(dataset.samples),
    )
    torch.manual_seed(seed)
    pupils = [Pupil(model, RECIPES[model.config.backbone], LOSS, teacher) for model in models]
    plan = planned(dataset.samples, models[0].config, pupils[0].recipe, round(deadline - time.time()), seed)
    teach(pupils, teacher, plan, deadline)
    del pupils
    for model in models:
        model.zero_grad()
    gc.collect()  # the graphs hold most of the card
    torch.cuda.empty_cache()


def _windowed(model):
    blank = blank_model(replace(model.config, windowed=True), model.classes)
    return filled(blank, model.state_dict()).place(model.device)
