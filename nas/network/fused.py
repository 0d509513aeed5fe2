"""The form in which a network trains: the same function as the plain module, in fewer kernels.

Three exact rewrites apply to every set of parallel branches:

- their opening 1x1 convolutions become one;
- an average pool moves behind its 1x1, where there are fewer channels;
- their closing normalizations and ReLUs become one, after the concatenation.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas.network.flat import FlatParameters, merge_buffers
from nas.network.layouts import Layout, is_smoothing
from nas.network.plain import Branches, ConvLayer, Network, PoolLayer, Shortcut, add
from search_spaces.nodes import Conv

_USUAL_MOMENTUM = 0.1

Operation = Callable[[Tensor], Tensor]
Open = tuple[list[Operation], list[ConvLayer]]
"""Operations that stop short of the normalization and ReLU of these convolutions."""


class Fused:
    """Trains `network` in place: the two share their weights and running statistics."""

    def __init__(
        self,
        network: Network,
        layout: Layout,
        dtype: torch.dtype,
        *,
        momentum: float = _USUAL_MOMENTUM,
        auxiliary: Mapping[int, Network] = {},
        dropout: float = 0.0,
        taps: Sequence[int] = (),
    ) -> None:
        """`auxiliary` has further classifiers, by the index of the block that each one reads.

        `taps` are indices of blocks too. A `momentum` of 0 freezes the network's statistics.
        """
        self.parameters = FlatParameters(nn.ModuleList([network, *auxiliary.values()]), dtype)
        self.statistics: list[Tensor] = []
        self._layout, self._dtype, self._momentum, self._dropout = layout, dtype, momentum, dropout
        self._resized = network.resized
        blocks, self._taps = _blocks(network), taps
        # The trunk is cut wherever something reads it.
        read = sorted({*auxiliary, *taps, len(blocks) - 1})
        self._stretches = {
            end: self._close(self._chain(blocks[start + 1 : end + 1]))
            for start, end in pairwise([-1, *read])
        }
        # New heads have inherited no statistics that could stay.
        self._momentum = momentum or _USUAL_MOMENTUM
        self._classifiers = [
            *(
                (i, self._classifier(_blocks(auxiliary[i]), auxiliary[i]))
                for i in sorted(auxiliary)
            ),
            (read[-1], self._classifier([], network)),
        ]

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Logits in training mode: the network's own, then those of the auxiliary classifiers."""
        return self.tapped(images)[0]

    def tapped(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The logits, and the outputs of the tapped blocks."""
        self.parameters.refresh()
        x, outputs = self._layout.enter(self._resized(images).to(self._dtype)), {}
        for end, stretch in self._stretches.items():
            x = outputs[end] = _run(stretch, x)
        logits = [classify(outputs[index]) for index, classify in self._classifiers]
        return logits[::-1], [outputs[index] for index in self._taps]

    def _classifier(self, blocks: list[nn.Module], network: Network) -> Operation:
        operations = self._close(self._chain(blocks))
        weight, bias = (self.parameters.merge([p]) for p in network.head.parameters())

        def classify(x: Tensor) -> Tensor:
            features = self._layout.features(_run(operations, x), weight.dtype)
            if self._dropout:
                features = functional.dropout(features, self._dropout)
            return functional.linear(features, weight, bias)

        return classify

    def _chain(self, layers: Iterable[nn.Module], start: Open | None = None) -> Open:
        chain = start or ([], [])
        for layer in layers:
            operations, pending = self._layer(layer)
            chain = self._close(chain) + operations, pending
        return chain

    def _layer(self, layer: nn.Module) -> Open:
        match layer:
            case ConvLayer():
                return [self._convolution([layer])], [layer]
            case PoolLayer():
                return [partial(self._layout.pool, node=layer.node)], []
            case Branches():
                return self._branches([list(branch.children()) for branch in layer])
            case Shortcut():
                body, node = self._close(self._chain(layer.body)), layer.node
                return [lambda x: add(x, _run(body, x), node)], []
        raise TypeError(f"no fused form for {type(layer).__name__}")

    def _branches(self, branches: list[list[nn.Module]]) -> Open:
        openers = [_opener(branch) for branch in branches]
        shared = [opener for opener in openers if opener is not None]
        entry = self._convolution(shared) if shared else None
        widths = [opener.conv.out_channels for opener in shared]

        chains = []
        for branch, opener in zip(branches, openers, strict=True):
            if opener is None:
                chains.append(self._chain(branch))
            else:
                at = branch.index(opener)
                moved, _ = self._chain(branch[:at])
                pack: list[Operation] = [self._layout.pack] if len(branch) > 1 else []
                chains.append(self._chain(branch[at + 1 :], (pack + moved, [opener])))

        deferred = all(pending and all(map(_is_standard, pending)) for _, pending in chains)
        bodies = [chain[0] if deferred else self._close(chain) for chain in chains]

        def run(x: Tensor) -> Tensor:
            slices = iter(entry(x).split(widths, 1) if entry else ())
            inputs = [x if opener is None else next(slices) for opener in openers]
            return cast(Tensor, _Join.apply(self._layout, *map(_run, bodies, inputs)))

        return [run], [layer for _, pending in chains for layer in pending] if deferred else []

    def _convolution(self, layers: Sequence[ConvLayer]) -> Operation:
        kernel = self.parameters.merge([layer.conv.weight for layer in layers])
        node, depthwise = cast(Conv, layers[0].node), layers[0].depthwise
        if depthwise is None:
            return partial(self._layout.convolve, kernel=kernel, node=node)
        filters = self.parameters.merge([depthwise.weight])
        return partial(self._layout.separably, filters=filters, kernel=kernel, node=node)

    def _close(self, chain: Open) -> list[Operation]:
        """Add the normalization (or the bias) and the ReLU that are still owed."""
        operations, pending = chain
        if not pending:
            return operations
        first = pending[0]
        finish: Operation
        if first.norm is None:
            bias = self.parameters.merge([cast(Tensor, first.conv.bias)])

            def finish(x: Tensor) -> Tensor:
                return (x.movedim(1, -1) + bias.to(x.dtype)).movedim(-1, 1)
        else:
            norms = [cast(nn.BatchNorm2d, layer.norm) for layer in pending]
            state = (
                merge_buffers([cast(Tensor, norm.running_mean) for norm in norms]),
                merge_buffers([cast(Tensor, norm.running_var) for norm in norms]),
                self.parameters.merge([norm.weight for norm in norms]),
                self.parameters.merge([norm.bias for norm in norms]),
            )
            self.statistics += state[:2]
            finish = partial(
                self._layout.normalize, state=state, momentum=self._momentum, epsilon=first.norm.eps
            )
        return [*operations, finish, *([torch.relu_] if first.node.activation == "relu" else [])]


class _Join(torch.autograd.Function):
    """Concatenation that hands each branch a packed gradient: strided ones miss fast kernels."""

    @staticmethod
    def forward(context: Any, layout: Layout, *parts: Tensor) -> Tensor:
        context.layout, context.widths = layout, [part.shape[1] for part in parts]
        joined = torch.cat([part.movedim(1, -1) for part in parts], -1)
        # Detached, because autograd forbids changing a view in place.
        return layout.pack(joined.movedim(-1, 1)).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(context.layout.pack, gradient.split(context.widths, 1))


def _blocks(network: Network) -> list[nn.Module]:
    return [block for stage in network.stages for block in stage.children()]


def _run(operations: Iterable[Operation], x: Tensor) -> Tensor:
    for operation in operations:
        x = operation(x)
    return x


def _is_standard(layer: ConvLayer) -> bool:
    return layer.node.norm and layer.node.activation == "relu"


def _opener(branch: list[nn.Module]) -> ConvLayer | None:
    """The 1x1 convolution that can be applied straight to the branch's input, if there is one."""
    match branch:
        case [PoolLayer(node=pool), ConvLayer() as layer, *_] if is_smoothing(pool):
            pass
        case [ConvLayer() as layer, *_]:
            pass
        case _:
            return None
    return layer if layer.node == Conv(layer.conv.out_channels) else None
