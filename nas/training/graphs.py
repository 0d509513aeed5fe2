"""Replaying the training step as one CUDA graph.

A trial-sized step is a thousand kernels that each take less time to run than to launch.
"""

import sys
from typing import ClassVar

import torch

from nas.training.step import Step

# Eager steps come first, for the libraries to pick kernels and the optimizers to make their state.
EAGER_STEPS = 3


class GraphedStep:
    """Called like the step it wraps, and trains the same."""

    _has_failed: ClassVar[bool] = False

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
        if self._calls == EAGER_STEPS and not GraphedStep._has_failed:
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
        except torch.OutOfMemoryError:
            raise  # no reason to do without graphs from now on
        except RuntimeError as error:
            GraphedStep._has_failed = True
            self._step.reset_scaler()
            reason = str(error.__context__ or error).partition("\n")[0]
            print(f"\nCUDA graph capture failed ({reason}); training eagerly.", file=sys.stderr)
        else:
            self.graph = graph
