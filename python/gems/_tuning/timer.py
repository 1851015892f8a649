"""The device time of a call."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence

import torch


class DeviceTimer:
    """Times replays of a CUDA graph of calls, which leaves the host out."""

    def __init__(self, milliseconds: float = 20, batches: int = 5) -> None:
        self._milliseconds, self._batches = milliseconds, batches
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._graph: torch.cuda.CUDAGraph | None = None  # keeps the pool's memory for the next

    def _replay(self, graph: torch.cuda.CUDAGraph, count: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # keeps the GPU busy while the host queues the rest
        start.record()
        for _ in range(count):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / count

    def __call__(self, calls: Sequence[Callable[[], object]]) -> float:
        """Microseconds a call: the median of the batches, or one replay if that is as long."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            calls[0]()
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self._pool)
            results = [call() for call in calls]  # kept, so that outputs rotate as inputs do
            graph.capture_end()
            self._graph = graph
            time = self._replay(graph, 1)
            if time < self._milliseconds:
                count = math.ceil(self._milliseconds / self._batches / time)
                time = statistics.median(self._replay(graph, count) for _ in range(self._batches))
        return 1000 * time / len(results)
