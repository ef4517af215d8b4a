"""CUDA graphs: a network's thousand kernel launches, recorded once and replayed as one."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from gloam.model.structures import Images, Predictions, to_device
from gloam.support.console import log
from gloam.support.errors import GloamError

# A single photo never pays for a recording.
_RUNS_BEFORE_RECORDING = 2
_MOST_GRAPHS = 64  # they share their working memory; further shapes run plainly

_lock = threading.Lock()  # for the whole process, since a recording upsets any other


class _Graph(NamedTuple):
    replay: Callable[[], None]
    images: Images  # the graph reads and writes these very tensors
    found: Predictions


class Replays:
    """One graph for each shape of batch. Sides are multiples of 32 and one is fixed, so there are dozens."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: dict[Hashable, _Graph] = {}
        self._most_graphs = _MOST_GRAPHS
        self._runs: Counter[Hashable] = Counter()
        # Graphs run one at a time and their results leave at once. A pool is shared only within one stream.
        self._pool: Any = None
        self._stream: Any = None

    def run(self, network: Callable[[Images], Predictions], request: Hashable, images: Images) -> Predictions:
        """From the host to the host. `request` holds all that `network` depends on besides `images`."""
        key = (request, images.pixels.shape, images.pixels.dtype)
        with _lock:
            images = to_device(images, self._device)
            if key not in self._graphs and len(self._graphs) < self._most_graphs:
                self._runs[key] += 1
                if self._runs[key] > _RUNS_BEFORE_RECORDING:
                    try:
                        self._graphs[key] = self._record(network, images)
                    except (RuntimeError, GloamError) as error:  # the second: no memory for the graphs' pool
                        self._give_up(str(error).partition("\n")[0])
            if (graph := self._graphs.get(key)) is None:
                return to_device(network(images), torch.device("cpu"))
            graph.images.pixels.copy_(images.pixels)
            graph.images.sizes.copy_(images.sizes)
            graph.replay()
            return to_device(graph.found, torch.device("cpu"))

    def _give_up(self, cause: str) -> None:
        """A failed graph frees its stream's cuBLAS workspace, which the earlier graphs would still use."""
        log.warning("Running without CUDA graphs, which is slower: %s", cause)
        self._graphs, self._most_graphs, self._pool = {}, 0, None

    def _record(self, network: Callable[[Images], Predictions], images: Images) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device):
            self._stream = self._stream or torch.cuda.Stream()
            self._stream.wait_stream(torch.cuda.current_stream())
            # This block also restores the stream, which a failed recording would not.
            with torch.cuda.stream(self._stream):
                network(images)  # cuBLAS and cuDNN set up for each stream, which cannot be recorded
                # Thread-local, so that other threads of the user's program may use the card meanwhile.
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    found = network(images)
        self._pool = graph.pool()
        return _Graph(graph.replay, images, found)
