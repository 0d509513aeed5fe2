"""Starting weights for a network that is cut from a trained one.

Both run side by side on some training images. Each layer keeps its parent's most useful channels,
and learns by regression to do with its own input what the parent's layer did with the whole one.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nas.network.layouts import central_taps
from nas.network.plain import ConvLayer, Network, add, build
from search_spaces.architecture import Architecture
from search_spaces.cuts import places_in_chain, places_in_concat
from search_spaces.nodes import Chain, Concat, Conv, Node, Pool, Residual

Importance = dict[str, Tensor]
"""A figure for each channel, by the path of its layer."""

_BATCH = 32
_MOST_CELLS = 16_384
_RIDGE = 0.01  # of the inputs' mean variance
_RIDGE_PER_UNKNOWN = 0.2  # more of it, where a regression has few cells for each input
_NO_ORIGIN = -1


class Echo(NamedTuple):
    """A block whose output imitates some channels of one of the parent's."""

    block: int
    original: int
    channels: Tensor


def importance(parent: Network, images: Tensor, labels: Tensor) -> Importance:
    """How much each channel's variation moves the true class's margin, to first order.

    Its mean does not count, because refitting makes up for that.
    """
    sums: Importance = defaultdict(lambda: torch.zeros((), device=images.device))

    def watch(path: str, _layer: nn.Module, _inputs: object, output: Tensor) -> None:
        def count(gradient: Tensor) -> None:
            spread, mean = _moments(gradient)
            sums[path] = sums[path] + variance * (spread + mean.square())

        variance, _ = _moments(output.detach())
        output.register_hook(count)

    layers = [(path, m) for path, m in parent.named_modules() if isinstance(m, ConvLayer)]
    hooks = [layer.register_forward_hook(partial(watch, path)) for path, layer in layers]
    for batch, truth in zip(images.split(_BATCH), labels[:, None].split(_BATCH), strict=True):
        logits = parent(batch := batch.clone().requires_grad_()).float()
        # Unlike the loss, the margin has a gradient on images that the parent knows by heart.
        margins = logits.gather(1, truth).sum() - logits.scatter(1, truth, -1e9).logsumexp(1).sum()
        torch.autograd.grad(margins, batch)
    for hook in hooks:
        hook.remove()
    return dict(sums)


@torch.no_grad()
def inherited(
    architecture: Architecture, parent: Network, usefulness: Importance, images: Tensor
) -> tuple[Network, list[Echo]]:
    """The network, and what the end of each of its parts after the stem imitates.

    `parent` is in eval mode, and resizes and pads as the architecture does.
    """
    child = build(architecture).to(images.device).eval()
    copier = _Copier({parent.get_submodule(path): v for path, v in usefulness.items()})
    images = parent.resized(images).contiguous(memory_format=torch.channels_last)
    flow = _Flow(images, images, torch.arange(architecture.channels, device=images.device))
    echoes, blocks, originals = [], 0, 0
    for ours, theirs in zip(architecture.stages, parent.tree.stages, strict=True):
        modules = child.stages.get_submodule(ours.name), parent.stages.get_submodule(ours.name)
        flow = copier.chain(ours.blocks, theirs.blocks, flow, *modules)
        if blocks and (copier.last_origin != _NO_ORIGIN).all():
            original = originals + places_in_chain(ours.blocks, theirs.blocks)[-1]
            echoes.append(Echo(blocks + len(ours.blocks) - 1, original, copier.last_origin))
        blocks, originals = blocks + len(ours.blocks), originals + len(theirs.blocks)
    with torch.autocast(images.device.type, enabled=False):
        child.head.weight.copy_(parent.head.weight @ flow.mapping)
        wanted = parent.head(_moments(flow.theirs)[1])
        child.head.bias.copy_(wanted - child.head.weight @ _moments(flow.ours)[1])
    return child.train(), echoes


@dataclass
class _Flow:
    """What the two networks have made of the images so far."""

    ours: Tensor
    theirs: Tensor
    origin: Tensor
    """For each of our channels, the parent's channel that it imitates, if there is one."""

    @cached_property
    def mapping(self) -> Tensor:
        """The matrix that best turns our channels into the parent's, but for a constant."""
        cells = self.ours[:, 0].numel()
        chosen = torch.randperm(cells, generator=torch.Generator().manual_seed(0))[:_MOST_CELLS]
        with torch.autocast(self.ours.device.type, enabled=False):
            x, y = (
                t.movedim(1, -1).flatten(0, 2)[chosen].float() for t in (self.ours, self.theirs)
            )
            x -= x.mean(0)
            # The ridge pulls toward taking each channel for the one that it imitates.
            prior = (self.origin[:, None] == torch.arange(y.shape[1], device=y.device)).float()
            gram = x.T @ x
            unexplained = x.T @ (y - x @ prior)
            ridge = max(_RIDGE, _RIDGE_PER_UNKNOWN * x.shape[1] / len(x))
            gram.diagonal().add_(ridge * gram.diagonal().mean() + 1e-12)
            return (prior + torch.linalg.solve(gram, unexplained)).T


class _Copier:
    """Fills our modules, each given beside the parent's and the nodes of both."""

    def __init__(self, usefulness: dict[nn.Module, Tensor]) -> None:
        self._usefulness = usefulness
        self.last_origin = torch.empty(0)
        """That of the node filled last, whatever the parent has after it."""

    def chain(
        self,
        nodes: Chain,
        originals: Chain,
        flow: _Flow,
        ours: Any,
        theirs: Any,
        ending_on: Tensor | None = None,
    ) -> _Flow:
        """`ending_on` names the channels that the last layer must keep."""
        places = places_in_chain(nodes, originals)
        for place, original in enumerate(originals):
            if place in places:
                index = places.index(place)
                kept = ending_on if place == places[-1] else None
                flow = self._node(nodes[index], original, flow, ours[index], theirs[place], kept)
                self.last_origin = flow.origin
            else:
                # Only a residual block hands on the same channels that it was given.
                lost = torch.full_like(flow.origin, _NO_ORIGIN)
                origin = flow.origin if isinstance(original, Residual) else lost
                flow = _Flow(flow.ours, theirs[place](flow.theirs), origin)
        return flow

    def _node(
        self, node: Node, original: Any, flow: _Flow, ours: Any, theirs: Any, kept: Tensor | None
    ) -> _Flow:
        match node:
            case Conv():
                if kept is None:
                    kept = self._usefulness[theirs].topk(node.channels).indices.sort().values
                return _refit(ours, theirs, kept, flow)
            case Pool():
                return _Flow(ours(flow.ours), theirs(flow.theirs), flow.origin)
            case Concat():
                return self._concat(node, original, flow, ours, theirs)
            case Residual():
                bodies = ours.body, theirs.body
                body = self.chain(node.body, original.body, flow, *bodies, ending_on=flow.origin)
                sums = add(flow.ours, body.ours, node), add(flow.theirs, body.theirs, original)
                return _Flow(*sums, flow.origin)
        raise TypeError(f"a {type(node).__name__} cannot inherit")

    def _concat(self, node: Concat, original: Concat, flow: _Flow, ours: Any, theirs: Any) -> _Flow:
        places = places_in_concat(node, original)
        own: list[Tensor] = []
        whole: list[Tensor] = []
        origins = []
        for place, branch in enumerate(original.branches):
            if place not in places:
                whole.append(theirs[place](flow.theirs))
                continue
            index, offset = places.index(place), sum(part.shape[1] for part in whole)
            end = self.chain(node.branches[index], branch, flow, ours[index], theirs[place])
            own.append(end.ours)
            whole.append(end.theirs)
            origins.append(end.origin + offset * (end.origin != _NO_ORIGIN))
        return _Flow(torch.cat(own, 1), torch.cat(whole, 1), torch.cat(origins))


def _refit(ours: ConvLayer, theirs: ConvLayer, kept: Tensor, flow: _Flow) -> _Flow:
    ours.load_state_dict(
        {name: t[kept] for name, t in theirs.state_dict().items() if t.ndim == 1}, strict=False
    )
    kernel = central_taps(theirs.conv.weight[kept], ours.node.kernel)
    with torch.autocast(kernel.device.type, enabled=False):
        ours.conv.weight.copy_(torch.einsum("oihw,ij->ojhw", kernel, flow.mapping))

    # What the regression leaves over in mean and spread is taken up by the normalization.
    found, wanted = ours.conv(flow.ours), theirs.conv(flow.theirs)
    (variance, mean), (their_variance, their_mean) = _moments(found), _moments(wanted)
    state = ours.state_dict()
    if ours.norm is None:
        state["conv.bias"] += (shift := their_mean[kept] - mean)
        found += shift[:, None, None]
    else:
        ratio = (variance + ours.norm.eps) / (their_variance[kept] + ours.norm.eps)
        state["norm.running_mean"].sub_(their_mean[kept]).mul_(ratio.sqrt()).add_(mean)
        state["norm.running_var"].add_(ours.norm.eps).mul_(ratio).sub_(ours.norm.eps).clamp_min_(0)
    return _Flow(ours.finish(found), theirs.finish(wanted), kept)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's variance and mean."""
    if not x.is_cpu:
        return torch.var_mean(x.float(), (0, 2, 3), correction=0)
    unused = torch.zeros(2, x.shape[1])  # their precision becomes that of the results
    mean, variance = torch.batch_norm_update_stats(x, unused[0], unused[1], 0)
    return variance, mean
