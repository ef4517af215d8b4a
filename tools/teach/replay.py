"""A forward and a backward pass as one CUDA graph, since a host launches their kernels too slowly."""

import torch

from gloam.model.structures import to_device


class Replayed:
    """`work(images, targets)` for batches with the sizes of picture in `largest`, and no more objects."""

    def __init__(self, work, largest, device):
        self._work, self._device, self._graphs = work, device, {}
        if device.type != "cuda":
            return
        # Largest first, so that the memory that one frees serves all the later ones.
        largest = sorted(largest, key=lambda batch: -batch[0].pixels.numel())
        inputs = [[to_device(part, device) for part in batch] for batch in largest]
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for batch in inputs:
                work(*batch)  # compiling and cuDNN's planning cannot be recorded
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            for batch in inputs:
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(pool, capture_error_mode="thread_local")
                result = work(*batch)
                graph.capture_end()
                self._graphs[batch[0].pixels.shape] = graph, batch, result
        torch.cuda.synchronize()

    def __call__(self, images, targets):
        """The result holds until the next call."""
        images, targets = to_device(images, self._device), to_device(targets, self._device)
        if images.pixels.shape not in self._graphs:
            return self._work(images, targets)
        graph, (own_images, own_targets), result = self._graphs[images.pixels.shape]
        for slot, values in zip((*own_images, *own_targets), (*images, *targets), strict=True):
            if values is not None:
                fill(slot, values)
        graph.replay()
        return result


def fill(slot, values):
    """Pads with zeros, which are invalid objects and empty crowds. Crowds past the slot's end are cut."""
    shared = tuple(slice(min(sides)) for sides in zip(slot.shape, values.shape, strict=True))
    slot.zero_()[shared] = values[shared]
