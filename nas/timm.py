"""Importing this registers our networks with timm.

`nas_inception_v3` and its like are the hand-designed networks. `nas_network` is any tree, and is
what the config of an exported folder names.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from timm.layers.adaptive_avgmax_pool import SelectAdaptivePool2d
from timm.layers.classifier import create_classifier
from timm.models import build_model_with_cfg, register_model
from torch import Tensor, nn

from nas.data.preprocessing import Preprocessing
from nas.network.plain import Network
from search_spaces import Architecture, Concat, Conv, Head, Pool, reference
from search_spaces.cost import image_shape, input_shape
from search_spaces.families import FAMILIES
from search_spaces.nodes import Chain, Node, measure

default_cfgs: dict[str, dict[str, Any]] = {}
"""`register_model` looks this up by name."""


class TimmNetwork(Network):
    """The plain module, with the same names for its weights, and timm's choice of heads."""

    def __init__(
        self,
        cfg: Architecture,
        num_classes: int,
        in_chans: int,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__(replace(cfg, channels=in_chans))
        self.num_features = self.head_hidden_size = self.head.in_features
        self.feature_info = _feature_info(self.architecture)
        self.head_drop = nn.Dropout(drop_rate)
        self.reset_classifier(num_classes, global_pool)

    def get_classifier(self) -> nn.Module:
        return self.head

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        like = next(self.parameters())
        pool_type = self.global_pool.pool_type if global_pool is None else global_pool
        pooling, head = create_classifier(self.num_features, num_classes, pool_type)
        self.global_pool: SelectAdaptivePool2d = pooling
        self.head = head.to(like.device, like.dtype)
        self.num_classes = num_classes
        if num_classes:
            self.architecture = replace(self.architecture, head=Head(num_classes))

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        """One group for each stage, for timm's layer-wise learning rates."""
        return {stage.name: rf"^stages\.{stage.name}\." for stage in self.architecture.stages}

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = self.head_drop(self.global_pool(features))
        return pooled if pre_logits else self.head(pooled)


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
        "pool_size": measure(architecture.blocks, input_shape(architecture)).shape[1:],
        "first_conv": tuple(_first_convolutions(_blocks(architecture))),
        "classifier": "head",
    }


def _blocks(architecture: Architecture) -> Iterator[tuple[str, Node]]:
    for stage in architecture.stages:
        yield from _with_paths(stage.blocks, f"stages.{stage.name}")


def _with_paths(chain: Chain, path: str) -> Iterator[tuple[str, Node]]:
    return ((f"{path}.{index}", node) for index, node in enumerate(chain))


def _first_convolutions(nodes: Iterator[tuple[str, Node]]) -> Iterator[str]:
    """Those that read the image, whose kernels timm adapts to another number of channels."""
    path, node = next((pair for pair in nodes if not isinstance(pair[1], Pool)), ("", None))
    if isinstance(node, Conv):
        yield f"{path}.conv"
    elif isinstance(node, Concat):
        for index, branch in enumerate(node.branches):
            yield from _first_convolutions(_with_paths(branch, f"{path}.{index}"))


def _feature_info(architecture: Architecture) -> list[dict[str, Any]]:
    """The last block at each stride."""
    last, shape, reduction = {}, input_shape(architecture), 1
    for path, block in _blocks(architecture):
        shape = measure((block,), shape).shape
        reduction *= _stride(block)
        last[reduction] = {"module": path, "num_chs": shape.channels, "reduction": reduction}
    return list(last.values())


def _stride(node: Node) -> int:
    if isinstance(node, Concat):
        return math.prod(map(_stride, node.branches[0]))
    return node.stride if isinstance(node, Conv | Pool) else 1


def _hand_designed(family: str) -> Callable[..., nn.Module]:
    name, architecture = f"nas_{family}", reference(family)

    def create(pretrained: bool = False, **options: Any) -> nn.Module:
        return _create(name, architecture, pretrained, options)

    create.__name__ = name
    default_cfgs[name] = _describe(architecture) | {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    return create


for _entry in (nas_network, *map(_hand_designed, FAMILIES)):
    register_model(_entry)
