"""Importing this registers our networks with timm.

`nas_inception_v3` and its like are the hand-designed networks. `nas_network` is any tree, and is
what the config of an exported folder names.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from timm.layers.adaptive_avgmax_pool import SelectAdaptivePool2d
from timm.layers.classifier import create_classifier
from timm.models import build_model_with_cfg, register_model
from torch import Tensor, nn

from nas.data.preprocessing import Preprocessing
from nas.network.plain import Network
from search_spaces import Architecture, Concat, Conv, GlobalPool, Head, Pool, TimmModel, reference
from search_spaces.cost import Block, image_shape, parts, walk
from search_spaces.families import FAMILIES
from search_spaces.nodes import Chain, Node, Shape

default_cfgs: dict[str, dict[str, Any]] = {}
"""`register_model` looks this up by name."""


class TimmNetwork(Network):
    """The plain module, with the same names for its weights, and timm's choice of heads.

    A stage that begins with a `GlobalPool`, and all that follows, counts as part of the head, as
    the hidden layer of timm's MobileNetV3 does.
    """

    def __init__(
        self,
        cfg: Architecture,
        num_classes: int,
        in_chans: int,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__(replace(cfg, channels=in_chans))
        self._unpooled = _unpooled_stages(self.tree)
        self.num_features = _features(self.tree).channels
        self.head_hidden_size = self.head.in_features
        self.feature_info = _feature_info(self.tree)
        self.head_drop = nn.Dropout(drop_rate)
        self.reset_classifier(num_classes, global_pool)

    def get_classifier(self) -> nn.Module:
        return self.head

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        like = next(self.parameters())
        pool_type = self.global_pool.pool_type if global_pool is None else global_pool
        pooling, head = create_classifier(self.head_hidden_size, num_classes, pool_type)
        if self._has_hidden_stages and pooling.feat_mult() > 1:
            raise ValueError(f"global_pool={pool_type!r} is too wide for this head's hidden layer")
        self.global_pool: SelectAdaptivePool2d = pooling
        self.head = head.to(like.device, like.dtype)
        self.num_classes = num_classes
        if num_classes:
            self.architecture = replace(self.tree, head=Head(num_classes))

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        """One group for each stage, for timm's layer-wise learning rates."""
        return {stage.name: rf"^stages\.{stage.name}\." for stage in self.tree.stages}

    def forward_features(self, images: Tensor) -> Tensor:
        x = self.resized(images)
        for stage in islice(self.stages, self._unpooled):
            x = stage(x)
        return x

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        if self._has_hidden_stages:
            features = self.global_pool.pool(features)  # in place of the tree's own pool
            hidden = islice(self.stages, self._unpooled, None)
            _, *layers = (layer for stage in hidden for layer in stage.children())
            for layer in layers:
                features = layer(features)
        pooled = self.head_drop(self.global_pool(features))
        return pooled if pre_logits else self.head(pooled)

    @property
    def _has_hidden_stages(self) -> bool:
        return self._unpooled < len(self.stages)


def config(
    architecture: Architecture, classes: list[str], preprocessing: Preprocessing
) -> dict[str, Any]:
    """The contents of an exported folder's config.json."""
    return {
        "architecture": nas_network.__name__,
        "num_classes": len(classes),
        "label_names": classes,
        "model_args": {"tree": json.loads(architecture.to_json())},
        "pretrained_cfg": _describe(architecture) | data_config(preprocessing),
    }


def data_config(preprocessing: Preprocessing) -> dict[str, Any]:
    """Our preprocessing, in timm's words."""
    return {
        "mean": preprocessing.mean,
        "std": preprocessing.std,
        "interpolation": "bilinear",
        "crop_mode": "squash",
        "crop_pct": 1.0,
    }


def nas_network(
    pretrained: bool = False, tree: dict[str, Any] | None = None, **options: Any
) -> nn.Module:
    """`tree` is an architecture's JSON, parsed."""
    if tree is None:
        raise ValueError('nas_network needs tree=; for an export, ask for "local-dir:FOLDER"')
    architecture = Architecture.from_json(json.dumps(tree))
    if isinstance(architecture, TimmModel):
        raise ValueError(f"this is not a tree; ask timm for {architecture.model}")
    is_adapted = pretrained and options.get("in_chans") not in (None, architecture.channels)
    if is_adapted and not _first_convolutions(_blocks(architecture)):
        raise ValueError(
            f"this network's weights need in_chans={architecture.channels}, because it does not "
            "begin with ordinary convolutions"
        )
    options["pretrained_cfg"] = options.get("pretrained_cfg") or _describe(architecture)
    return _create(nas_network.__name__, architecture, pretrained, options)


def _create(
    name: str, architecture: Architecture, pretrained: bool, options: dict[str, Any]
) -> nn.Module:
    features = {
        "out_indices": tuple(range(len(_feature_info(architecture)))),
        "feature_cls": "hook",  # the others cannot reach a block inside a stage
        "flatten_sequential": True,
    }
    return build_model_with_cfg(
        TimmNetwork, name, pretrained, model_cfg=architecture, feature_cfg=features, **options
    )


def _describe(architecture: Architecture) -> dict[str, Any]:
    return {
        "input_size": tuple(image_shape(architecture)),
        "num_classes": architecture.head.classes,
        "pool_size": _features(architecture)[1:],
        "first_conv": _first_convolutions(_blocks(architecture)),
        "classifier": "head",
    }


def _blocks(architecture: Architecture) -> Iterator[tuple[str, Node]]:
    for stage in architecture.stages:
        yield from _with_paths(stage.blocks, f"stages.{stage.name}")


def _with_paths(chain: Chain, path: str) -> Iterator[tuple[str, Node]]:
    return ((f"{path}.{index}", node) for index, node in enumerate(chain))


def _first_convolutions(nodes: Iterator[tuple[str, Node]]) -> tuple[str, ...]:
    """Those that read the image, whose kernels timm adapts to another number of channels.

    There are none if any other weights depend on that number.
    """
    path, node = next((pair for pair in nodes if not isinstance(pair[1], Pool)), ("", None))
    if type(node) is Conv and not node.separable:
        return (f"{path}.conv",)
    if type(node) is Concat:
        branches = [
            _first_convolutions(_with_paths(branch, f"{path}.{index}"))
            for index, branch in enumerate(node.branches)
        ]
        return sum(branches, ()) if all(branches) else ()
    return ()


def _unpooled_stages(architecture: Architecture) -> int:
    """How many stages come before the head."""
    for index, stage in enumerate(architecture.stages):
        if index > 0 and stage.blocks[:1] == (GlobalPool(),):
            return index
    return len(architecture.stages)


def _features(architecture: Architecture) -> Shape:
    """What `forward_features` returns."""
    stages = list(parts(architecture).values())
    return stages[_unpooled_stages(architecture) - 1][-1].output


def _feature_info(architecture: Architecture) -> list[dict[str, Any]]:
    """The last block at each stride."""
    last, reduction = {}, 1
    for (path, _), block in zip(_blocks(architecture), walk(architecture), strict=True):
        stride = _stride(block)
        if stride is None:
            break
        reduction *= stride
        last[reduction] = {"module": path, "num_chs": block.output.channels, "reduction": reduction}
    return list(last.values())


def _stride(block: Block) -> int | None:
    """Of any kind of node, from how its output grows with its input. None if it does not grow."""
    more = 720  # rows, a multiple of every usual stride
    taller = block.input._replace(height=block.input.height + more)
    growth = block.node.measure(taller).shape.height - block.output.height
    return max(1, round(more / growth)) if growth else None


def _hand_designed(family: str) -> Callable[..., nn.Module]:
    name, architecture = f"nas_{family}", reference(family)

    def create(pretrained: bool = False, **options: Any) -> nn.Module:
        return _create(name, architecture, pretrained, options)

    create.__name__ = name
    default_cfgs[name] = _describe(architecture) | {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    return create


for _entry in (nas_network, *map(_hand_designed, FAMILIES)):
    register_model(_entry)
