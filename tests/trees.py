"""Random trees of every kind of node, and networks whose every layer shows in their logits."""

import random
from typing import get_args

import torch

import nas
from search_spaces import (
    Architecture,
    BatchNorm,
    Concat,
    Conv,
    Depthwise,
    Gain,
    Gate,
    GlobalPool,
    Head,
    LayerNorm,
    Pool,
    Residual,
    Shares,
    Stage,
    squeeze_and_excite,
)
from search_spaces.cost import image_shape
from search_spaces.nodes import Activation, Shape, apportion, measure

WIDTHS = 3, 5, 8, 13, 16, 32


def random_tree(seed):
    """Two stages, and sometimes a third that begins with a `GlobalPool`, as MobileNetV3's does."""
    draw = _Draw(seed)
    size, channels = draw.choice([5, 12, 17]), draw.choice([1, 3])
    shape = Shape(channels, size, size)
    first = draw.chain(shape, depth=2, may_shrink=True)
    second = draw.chain(measure(first, shape).shape, depth=2, may_shrink=True)
    stages = Stage("first", first), Stage("second", second)
    if draw.chance(0.25):
        hidden = Conv(draw.choice(WIDTHS), norm=False, activation=draw.activation())
        stages += (Stage("hidden", (GlobalPool(), hidden)),)
    return Architecture(size, channels, stages, Head(4), draw.choice([1e-3, 1e-5]))


class _Draw(random.Random):
    """Each kind of node has a method, which returns a short chain.

    With `shrinks` that chain makes the grid smaller, and `depth` is how deep forks may still nest.
    """

    def chance(self, probability=0.7):
        return self.random() < probability

    def activation(self):
        return self.choice(["relu", "relu", "linear", self.choice(get_args(Activation))])

    def chain(self, shape, depth, may_shrink=False):
        chain = ()
        for _ in range(3 if may_shrink else self.randint(1, 2)):
            kinds = [self.conv, self.conv, self.depthwise, self.pool, self.pooled, self.scaling]
            if depth > 0:
                kinds += [self.concat, self.split, self.residual, self.gate]
            here = measure(chain, shape).shape
            shrinks = may_shrink and min(here[1:]) > 3 and self.chance()
            chain += self.choice(kinds)(here, depth, shrinks)
        return chain

    def convolution(self, shape, shrinks, kernels):
        """The fields that `Conv` and `Depthwise` share."""
        fields = {"norm": self.chance(), "activation": self.activation()}
        fields["dilation"] = self.choice([1, 1, 1, 2, 3])
        if not shrinks:
            return fields | {"kernel": self.choice(kernels)}
        padded = self.chance(0.5)
        if not padded and min(shape[1:]) <= 2 * fields["dilation"]:
            fields["dilation"] = 1
        kernel = tuple(self.choice([1, 3, 5] if padded else [1, 2, 3]) for _ in range(2))
        return fields | {"kernel": kernel, "stride": self.choice([1, 2]), "padded": padded}

    def conv(self, shape, depth, shrinks):
        kernels = [(1, 1), (1, 1), (3, 3), (1, 7), (3, 1), (5, 5)]
        fields = self.convolution(shape, shrinks, kernels)
        return (Conv(self.choice(WIDTHS), separable=self.chance(0.25), **fields),)

    def depthwise(self, shape, depth, shrinks):
        kernels = [(3, 3), (3, 3), (5, 5), (1, 7), (7, 1), (1, 1)]
        return (Depthwise(**self.convolution(shape, shrinks, kernels)),)

    def pool(self, shape, depth, shrinks):
        kind = self.choice(["max", "average", "average"])
        if not shrinks:
            return (Pool(kind, self.choice([3, 5]), count_padding=self.chance(0.5)),)
        padded = self.chance(0.4)
        ceil = kind == "max" and not padded and self.chance()
        return (Pool(kind, self.choice([2, 3]), self.choice([1, 2]), padded, self.chance(), ceil),)

    def pooled(self, shape, depth, shrinks):
        """An Inception module's pooled branch."""
        projection = Conv(self.choice(WIDTHS), norm=self.chance(), activation=self.activation())
        return (*self.pool(shape, depth, False), projection)

    def scaling(self, shape, depth, shrinks):
        # Over very few channels, layer normalization magnifies rounding errors without limit.
        kinds = [BatchNorm(), Gain()] + ([LayerNorm(1e-2)] if shape.channels > 3 else [])
        return (self.choice(kinds),)

    def concat(self, shape, depth, shrinks):
        count = self.choice([1, 2, 3, 4, 4])
        return (Concat(tuple(self.branch(shape, depth, shrinks, 0.1) for _ in range(count))),)

    def split(self, shape, depth, shrinks):
        shares = tuple(self.randint(1, 5) for _ in range(self.choice([1, 2, 3, 4])))
        while 0 in apportion(shape.channels, shares):
            shares = shares[:-1]
        given = (shape._replace(channels=width) for width in apportion(shape.channels, shares))
        return (Shares(tuple(self.branch(share, depth, shrinks, 0.3) for share in given), shares),)

    def branch(self, shape, depth, shrinks, chance_of_empty):
        if not shrinks:
            return () if self.chance(chance_of_empty) else self.chain(shape, depth - 1)
        strided = Conv(self.choice(WIDTHS), (3, 3), 2), Conv(8, (3, 3), 2), Depthwise(stride=2)
        start = (self.choice([*strided, Pool("max", stride=2)]),)
        return start + self.chain(measure(start, shape).shape, depth - 1)

    def residual(self, shape, depth, shrinks):
        body = self.chain(shape, depth - 1)
        if measure(body, shape).shape != shape:
            activation = "linear" if self.chance() else self.activation()
            body += (Conv(shape.channels, norm=self.chance(0.4), activation=activation),)
        return (Residual(body, self.choice([0.17, 1.0, -0.5]), self.activation()),)

    def gate(self, shape, depth, shrinks):
        outer = self.choice(["sigmoid", "hard_sigmoid"])
        if self.chance(0.2):
            return (Gate((GlobalPool(), Depthwise((1, 1), norm=False, activation=outer))),)
        return (squeeze_and_excite(shape.channels, self.choice(WIDTHS), self.activation(), outer),)


def lively(architecture):
    """A network in eval mode whose every layer shows in the logits.

    torch's own weights fade with depth, and its normalizations and gains start as the identity.
    """
    torch.manual_seed(0)
    model = nas.build(architecture).eval().requires_grad_(False)
    for name, values in model.state_dict().items():
        if name.endswith(("running_var", "weight")) and values.ndim == 1:
            values.uniform_(0.5, 1.5)
        elif name.endswith(("running_mean", "bias")):
            values.normal_(std=0.2)
        elif values.ndim == 4:
            torch.nn.init.kaiming_normal_(values)
    return model


def images_for(model, count):
    return torch.randn(count, *image_shape(model.architecture))


def assert_near(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()
