"""Replaying the training step as one CUDA graph.

A trial-sized step is a thousand kernels that each take less time to run than to launch.
"""

from typing import ClassVar

import torch

from nas.training.faults import CaptureError, is_out_of_memory
from nas.training.step import Step

# Eager steps come first, for the libraries to pick kernels and the optimizers to make their state.
EAGER_STEPS = 3


class GraphedStep:
    """Called like the step it wraps, and trains the same."""

    is_allowed: ClassVar[bool] = True
    """False in the processes that take over after a `CaptureError`."""

    def __init__(self, step: Step) -> None:
        self.graph: torch.cuda.CUDAGraph | None = None
        self._step = step
        self._calls = 0
        # The default stream cannot be captured. Leaving it for good keeps all work in one order.
        if torch.cuda.current_stream() == torch.cuda.default_stream():
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())

    def __call__(self) -> None:
        self._step.load()
        if self._calls == EAGER_STEPS and GraphedStep.is_allowed:
            self._capture()
        self._calls += 1
        if self.graph is None:
            self._step.compute()
        else:
            self.graph.replay()

    def _capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            # Capturing records the kernels without running them, so it is not a step.
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                self._step.compute()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise  # no reason to do without graphs from now on
            # Ending a broken capture raises an error of its own, which hides the first.
            reason = str(error.__context__ or error).partition("\n")[0]
            raise CaptureError(f"CUDA graph capture failed ({reason})") from error
        self.graph = graph
