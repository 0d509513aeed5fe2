"""The form in which a network trains: the same function as the plain module, in fewer kernels.

Three exact rewrites apply to every set of parallel branches:

- their opening 1x1 convolutions become one;
- an average pool moves behind its 1x1, where there are fewer channels;
- their closing normalizations and activations become one, after the concatenation.

A layer that has no fused form runs as its plain module.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas.network import plain
from nas.network.flat import FlatParameters, merge_buffers
from nas.network.layouts import Layout, Norm, is_smoothing
from nas.network.plain import ACTIVATIONS, ConvLayer, GlobalPoolLayer, Network, PoolLayer
from nas.network.unfused import Unfused
from search_spaces.nodes import Activation, Conv, Depthwise

_USUAL_MOMENTUM = 0.1

Operation = Callable[[Tensor], Tensor]
Probe = Callable[[Tensor], None]
"""Receives the gradient for an imagined factor on each image's channels, as [batch, channels]."""


class _Open(NamedTuple):
    """Operations that stop short of the normalization and activation of these convolutions."""

    operations: list[Operation]
    pending: list[ConvLayer]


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
        probes: Mapping[nn.Module, Probe] = {},
        resizes: bool = True,
    ) -> None:
        """`auxiliary` has further classifiers, by the index of the block that each one reads.

        A `momentum` of 0 freezes the network's statistics. `probes` watch the input of a
        convolution or of the classifier, or the output of a residual block's body. Without
        `resizes`, images come at the side that the network is to train at.
        """
        self.parameters = FlatParameters(nn.ModuleList([network, *auxiliary.values()]), dtype)
        self._layout, self._dtype, self._dropout = layout, dtype, dropout
        self._resized = network.resized if resizes else nn.Identity()
        blocks, trunk = _blocks(network), _Fuser(self.parameters, layout, momentum, probes)
        # The trunk is cut wherever something reads it.
        read = sorted({*auxiliary, len(blocks) - 1})
        self._stretches = {
            end: trunk.operation(blocks[start + 1 : end + 1])
            for start, end in pairwise([-1, *read])
        }
        # New heads have inherited no statistics that could stay.
        heads = _Fuser(self.parameters, layout, momentum or _USUAL_MOMENTUM, {})
        self._classifiers = [
            (index, self._classifier(heads.operation(_blocks(head)), head))
            for index, head in sorted(auxiliary.items())
        ]
        probe = partial(_run, trunk.probing(network.head))
        self._classifiers.append((read[-1], self._classifier(probe, network)))

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Logits in training mode: the network's own, then those of the auxiliary classifiers."""
        self.parameters.refresh()
        x, outputs = self._layout.enter(self._resized(images).to(self._dtype)), {}
        for end, stretch in self._stretches.items():
            x = outputs[end] = stretch(x)
        return [classify(outputs[index]) for index, classify in reversed(self._classifiers)]

    def _classifier(self, before: Operation, network: Network) -> Operation:
        weight, bias = (self.parameters.merge([p]) for p in network.head.parameters())
        layout, dropout = self._layout, self._dropout

        def classify(x: Tensor) -> Tensor:
            features = layout.features(before(x), weight.dtype)
            if dropout:
                features = functional.dropout(features, dropout)
            return functional.linear(features, weight, bias)

        return classify


class _Fuser:
    """Turns plain modules into operations, and moves their weights into the flat buffers."""

    def __init__(
        self,
        parameters: FlatParameters,
        layout: Layout,
        momentum: float,
        probes: Mapping[nn.Module, Probe],
    ) -> None:
        self._parameters, self._layout, self._momentum = parameters, layout, momentum
        self._probes = probes

    def probing(self, module: nn.Module) -> list[Operation]:
        if module not in self._probes:
            return []
        return [partial(_Probed.apply, self._layout, self._probes[module])]

    def operation(self, layers: Iterable[nn.Module]) -> Operation:
        return partial(_run, self._close(self._chain(layers)))

    def _chain(self, layers: Iterable[nn.Module], start: _Open | None = None) -> _Open:
        chain = start or _Open([], [])
        for layer in layers:
            operations, pending = self._layer(layer)
            chain = _Open(self._close(chain) + operations, pending)
        return chain

    def _layer(self, layer: nn.Module) -> _Open:
        layout = self._layout
        match layer:
            case ConvLayer():
                return _Open(self._convolution([layer]), [layer])
            case PoolLayer():
                return _Open([partial(layout.pool, node=layer.node)], [])
            case GlobalPoolLayer():
                return _Open([lambda x: layout.mean(x)[0]], [])
            case nn.BatchNorm2d():
                return _Open([self._normalization([layer], "linear", owns_input=False)], [])
            case plain.Branches():
                return self._branches([list(branch.children()) for branch in layer])
            case plain.Shares():
                chains = [self._chain(branch.children()) for branch in layer]
                bodies, pending = self._side_by_side(chains)
                share_out = partial(layout.part, widths=layer.widths, passing=_empty(bodies))
                return _Open([partial(_fork, layout, share_out, bodies, _empty(bodies))], pending)
            case plain.Shortcut():
                body, node = [self.operation(layer.body), *self.probing(layer)], layer.node
                return _Open([lambda x: plain.add(x, _run(body, x), node)], [])
            case plain.Gated() if isinstance(layer.body[0], GlobalPoolLayer):
                return _Open([partial(_gate, layout, self.operation(list(layer.body)[1:]))], [])
        unfused = Unfused(layer, self._parameters, layout.for_images, self._momentum)
        return _Open([partial(layout.as_images, operation=unfused)], [])

    def _branches(self, branches: list[list[nn.Module]]) -> _Open:
        openers = [_opener(branch) for branch in branches]
        shared = [opener for opener in openers if opener is not None]
        entry = self._convolution(shared) if shared else []
        widths, layout = [opener.conv.out_channels for opener in shared], self._layout

        chains = []
        for branch, opener in zip(branches, openers, strict=True):
            if opener is None:
                chains.append(self._chain(branch))
            else:
                at = branch.index(opener)
                moved = self._chain(branch[:at]).operations
                chains.append(self._chain(branch[at + 1 :], _Open(moved, [opener])))
        bodies, pending = self._side_by_side(chains)
        parted = [i for i, opener in enumerate(openers) if opener is not None and len(shared) > 1]
        passing = _empty([bodies[index] for index in parted])

        def hand_out(x: Tensor) -> list[Tensor]:
            merged = _run(entry, x)
            pieces = iter(layout.part(merged, widths, passing) if parted else [merged])
            return [x if opener is None else next(pieces) for opener in openers]

        fork = partial(_fork, layout, hand_out, bodies, [parted[index] for index in passing])
        return _Open([fork], pending)

    def _side_by_side(
        self, chains: Sequence[_Open]
    ) -> tuple[list[list[Operation]], list[ConvLayer]]:
        """Each chain's own operations, and the convolutions that are closed after the join."""
        pending = [layer for chain in chains for layer in chain.pending]
        endings = {(layer.node.norm, layer.node.activation) for layer in pending}
        if len(endings) == 1 and all(chain.pending for chain in chains):
            return [chain.operations for chain in chains], pending
        return list(map(self._close, chains)), []

    def _convolution(self, layers: Sequence[ConvLayer]) -> list[Operation]:
        """Several layers are 1x1 convolutions of one input."""
        node, filters, layout = layers[0].node, layers[0].depthwise, self._layout
        kernel = self._parameters.merge([layer.conv.weight for layer in layers])
        if isinstance(node, Depthwise):
            return [partial(layout.depthwise, kernel=kernel, node=node)]
        probing = self.probing(layers[0])
        if filters is None:
            return [*probing, partial(layout.convolve, kernel=kernel, node=node)]
        window = Depthwise(node.kernel, node.stride, node.padded, dilation=node.dilation)
        return [
            *probing,
            partial(layout.depthwise, kernel=self._parameters.merge([filters.weight]), node=window),
            partial(layout.convolve, kernel=kernel, node=Conv(node.channels)),
        ]

    def _close(self, chain: _Open) -> list[Operation]:
        """Add the normalization (or the bias) and the activation that are still owed."""
        operations, pending = chain
        if not pending:
            return operations
        activation = pending[0].node.activation
        if pending[0].node.norm:
            norms = [cast(nn.BatchNorm2d, layer.norm) for layer in pending]
            return [*operations, self._normalization(norms, activation, owns_input=True)]
        bias = self._parameters.merge([cast(Tensor, layer.conv.bias) for layer in pending])

        def add_bias(x: Tensor) -> Tensor:
            return x + bias.to(x.dtype).view(-1, *[1] * (x.ndim - 2))

        return [*operations, add_bias, ACTIVATIONS[activation]]

    def _normalization(
        self, norms: list[nn.BatchNorm2d], activation: Activation, *, owns_input: bool
    ) -> Operation:
        merged = Norm(
            merge_buffers([cast(Tensor, norm.running_mean) for norm in norms]),
            merge_buffers([cast(Tensor, norm.running_var) for norm in norms]),
            self._parameters.merge([norm.weight for norm in norms]),
            self._parameters.merge([norm.bias for norm in norms]),
            self._momentum,
            norms[0].eps,
            owns_input,
        )
        return partial(self._layout.normalize, norm=merged, activation=activation)


class _Probed(torch.autograd.Function):
    """Hands its input on, and shows a probe the gradient that comes back."""

    @staticmethod
    def forward(context: Any, layout: Layout, probe: Probe, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        context.layout, context.probe = layout, probe
        return x.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        context.probe(context.layout.products(*context.saved_tensors, gradient))
        return None, None, gradient


def _fork(
    layout: Layout,
    hand_out: Callable[[Tensor], Sequence[Tensor]],
    bodies: Sequence[Sequence[Operation]],
    passing: Sequence[int],
    x: Tensor,
) -> Tensor:
    return layout.join(list(map(_run, bodies, hand_out(x), strict=True)), passing)


def _empty(bodies: Sequence[Sequence[Operation]]) -> list[int]:
    return [index for index, body in enumerate(bodies) if not body]


def _gate(layout: Layout, factors: Operation, x: Tensor) -> Tensor:
    means, x = layout.mean(x)
    return layout.multiply(x, factors(means))


def _blocks(network: Network) -> list[nn.Module]:
    """A timm model is a single block."""
    stages = (stage if type(stage) is nn.Sequential else [stage] for stage in network.stages)
    return [block for stage in stages for block in stage]


def _run(operations: Iterable[Operation], x: Tensor) -> Tensor:
    for operation in operations:
        x = operation(x)
    return x


def _opener(branch: list[nn.Module]) -> ConvLayer | None:
    """The 1x1 convolution that can be applied straight to the branch's input, if there is one."""
    match branch:
        case [PoolLayer(node=pool), ConvLayer() as layer, *_] if is_smoothing(pool):
            pass
        case [ConvLayer() as layer, *_]:
            pass
        case _:
            return None
    is_pointwise = replace(layer.node, activation="relu") == Conv(layer.conv.out_channels)
    return layer if is_pointwise else None
