"""The model that a run begins with, and the one that teaches it."""

from collections.abc import Sequence
from dataclasses import replace

from gloam.data.classes import match_classes
from gloam.data.dataset import Dataset
from gloam.data.mixture import class_groups
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.support.console import some_of
from gloam.support.errors import GloamError
from gloam.support.hub import load_pretrained
from gloam.weights.model_file import blank_model
from gloam.weights.transfer import inherited_groups, transfer


def grouped(config: ModelConfig, dataset: Dataset, source: HTC | None) -> ModelConfig:
    earlier = inherited_groups(source, dataset.classes) if source else ()
    return replace(config, class_groups=class_groups(dataset, earlier))


def first_model(config: ModelConfig, classes: Sequence[str], source: HTC | None, teacher: HTC | None) -> HTC:
    if source is not None:
        return transfer(source, config, classes)
    model = HTC(config, classes)
    if teacher is not None:  # its heads already read the features that the model is to imitate
        own = model.state_dict()
        for name, tensor in teacher.state_dict().items():
            if name in own and own[name].shape == tensor.shape:
                own[name].copy_(tensor)
    load_pretrained(model.backbone.record.weights, model.backbone.load_pretrained)
    return model


def check_teacher(teacher: HTC, config: ModelConfig, classes: Sequence[str]) -> None:
    pairs = match_classes(teacher.classes, classes)
    if len(teacher.classes) != len(classes) or any(pairs.get(one) != one for one in range(len(classes))):
        raise GloamError(
            f"The --teacher's classes ({some_of(teacher.classes, 20)}) are not the data's "
            f"({some_of(classes, 20)}). List the teacher's in --classes, in order, or train one on this data."
        )
    strides = blank_model(config, list(classes)).strides
    if (teacher.strides, teacher.config.channels) != (strides, config.channels):
        raise GloamError(
            f"The --teacher's pyramid ({teacher.config.channels} channels at strides {teacher.strides}) is "
            f"not this model's ({config.channels} at {strides}). Use a teacher from a like preset."
        )
