"""A trained model's heads on another trunk."""

from dataclasses import replace

import torch

from gloam.model.structures import to_device
from gloam.support.devices import precision, training_dtype
from gloam.weights.model_file import blank_model, filled

_RIDGE = 0.01  # of the features' mean variance


@torch.no_grad()
def grafted(source, backbone, trunk, batches):
    """With no mask heads. `trunk` is a state dict of that `backbone`'s, and `batches` are `Images`.

    The layer that reads the trunk is fitted by least squares to give what the source's gives.
    """
    device, classes = source.device, source.classes
    model = blank_model(replace(source.config, backbone=backbone, windowed=True, mask_heads=False), classes)
    known = source.state_dict() | {f"backbone.trunk.{name}": value for name, value in trunk.items()}
    known["backbone.project.1.weight"] = torch.zeros(model.backbone.project[1].weight.shape)
    model = filled(model, {name: known[name].clone() for name in model.state_dict()}).place(device)

    def rows(features):
        return features.permute(0, 2, 3, 1).flatten(0, 2).float()

    inputs, goals = [], []
    for images in (to_device(one, device) for one in batches):
        with precision(device, training_dtype(device)):
            inputs.append(rows(model.frozen_features(images)))
            goals.append(rows(source.backbone.project[1](source.frozen_features(images))))
    inputs, goals = torch.cat(inputs), torch.cat(goals)
    centred = inputs - inputs.mean(0)
    spread = (centred.T @ centred).double()
    spread.diagonal().add_(_RIDGE * spread.diagonal().mean())
    weight = torch.linalg.solve(spread, (centred.T @ goals).double()).float()  # (inputs, outputs)
    model.backbone.project[1].weight.copy_(weight.T[..., None, None])
    model.backbone.project[1].bias.copy_(goals.mean(0) - inputs.mean(0) @ weight)
    return model
