"""Records a call's kernels once, so that each later call is one launch."""

from collections.abc import Callable

import torch
from torch import Tensor

from border_hydra.agents.core.base import Tensors


def capture(call: Callable[[list[Tensor]], Tensors], tensors: list[Tensor]) -> Callable[[], Tensors]:
    """A replay of `call(tensors)`. Each replay overwrites the results of the one before."""
    with torch.cuda.device(tensors[0].device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        # The first call loads kernels and workspaces, which cannot be recorded. It works on copies.
        copies = [tensor.clone() for tensor in tensors]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call(copies)
        stream.synchronize()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            results = call(tensors)

    def replay() -> Tensors:
        graph.replay()
        return results

    return replay
