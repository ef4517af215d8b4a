"""Class losses on images in which some classes were never looked for."""

import torch
import torch.nn.functional as F
from torch import Tensor


def log_unmarked(log_chances: Tensor, labelled: Tensor | None) -> Tensor:
    """The log chance that labellers left a place unmarked: it is background, or of a class they passed over.

    log_chances: (B, N, classes + 1), background last. labelled: (B, classes). Returns (B, N).
    """
    if labelled is None:
        return log_chances[..., -1]
    return log_chances.masked_fill(F.pad(labelled, (0, 1))[:, None], -torch.inf).logsumexp(2)
