"""One network in words and tables."""

from collections.abc import Iterator, Mapping, Sequence

from nas.results.tables import aligned
from search_spaces import AnyArchitecture, Architecture, TimmModel, cost
from search_spaces.budget import format_amount
from search_spaces.cost import Block, modules, parts
from search_spaces.kept import KeptLayer
from search_spaces.principles import PRINCIPLES, WHOLE, Thresholds, examine


def describe(name: str, architecture: AnyArchitecture, thresholds: Mapping[str, Thresholds]) -> str:
    flops, params = cost(architecture)
    size, classes = architecture.size, architecture.head.classes
    lines = [
        f"{name}: {architecture.channels} x {size} x {size} images, {classes} classes, "
        f"{flops:,} FLOPs (multiply-adds), {params:,} parameters",
        *_origin(architecture),
        *([f"It first scales images to {architecture.resize} px."] if architecture.resize else []),
        "",
        *aligned(
            [("part", "blocks", "output", "FLOPs", "share", "params"), *part_rows(architecture)]
        ),
        "",
    ]
    if isinstance(architecture, TimmModel):
        lines.append("Design principles and diagrams are for this package's own networks only.")
    else:
        lines += ["Design principles", *_principles(architecture, thresholds)]
    return "\n".join(lines)


def _origin(architecture: AnyArchitecture) -> list[str]:
    if isinstance(architecture, TimmModel):
        start = ", from ImageNet weights" if architecture.parent else ""
        return [f"It is timm's {architecture.model}{start}, with one linear classifier."]
    parent = architecture.parent
    return [f"It started from the ImageNet weights of {parent}."] if parent else []


def describe_kept(layers: Sequence[KeptLayer]) -> str:
    """What a narrowed network has kept of each convolution of its start."""
    rows = [
        (layer.path, layer.kind, *map(layer.share_text, ("channels", "flops"))) for layer in layers
    ]
    left = sum(layer.after is not None for layer in layers)
    heading = f"Kept of the network that it started as: {left} of {len(layers)} convolutions"
    return "\n".join(["", heading, *aligned([("layer", "", "channels", "FLOPs"), *rows], (0, 1))])


def part_rows(architecture: AnyArchitecture) -> Iterator[tuple[str, ...]]:
    """Name, blocks, output shape, FLOPs, their share, and parameters of each part and the head."""
    total = cost(architecture)
    rows: list[tuple[str, str, Sequence[int], int, int]]
    if isinstance(architecture, TimmModel):
        rows = [("trunk", "", [architecture.features], architecture.flops, architecture.params)]
    else:
        rows = [
            (
                name,
                _count(name, run),
                run[-1].output,
                sum(b.flops for b in run),
                sum(b.params for b in run),
            )
            for name, run in parts(architecture).items()
        ]
    rest = total.flops - sum(row[3] for row in rows), total.params - sum(row[4] for row in rows)
    for name, count, shape, flops, params in [
        *rows,
        ("head", "", [architecture.head.classes], *rest),
    ]:
        output, share = " x ".join(map(str, shape)), f"{flops / total.flops:.0%}"
        yield name, count, output, format_amount(flops), share, format_amount(params)


def _count(part: str, blocks: list[Block]) -> str:
    """A stage's modules, or another part's layers."""
    return str(len(modules(blocks) if part.startswith("stage") else blocks))


def _principles(architecture: Architecture, thresholds: Mapping[str, Thresholds]) -> Iterator[str]:
    for number, (name, findings) in enumerate(examine(architecture, thresholds).items(), start=1):
        broken = [finding for finding in findings if not finding.holds]
        result = "DEPARTS" if broken else "holds" if findings else "does not arise"
        yield f"  {number}. {PRINCIPLES[name].statement} ({name}): {result}"
        for part, _, detail in broken or findings:
            yield f"       {detail}" if part == WHOLE else f"       {part}: {detail}"
