"""What a narrowed network has kept of its start, layer by layer, as rows and as a drawing."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from search_spaces.architecture import Architecture
from search_spaces.budget import format_amount
from search_spaces.channels import HEAD, Channels, Site
from search_spaces.nodes import Conv, Depthwise

_ROW, _TOP, _MARGIN = 14, 62, 10
_NAMES, _BAR, _FIGURES = 290, 190, 100
_KEPT, _REMOVED = "#0072b2", "#d7dbe0"


class LayerSize(NamedTuple):
    """A convolution's output channels and its cost."""

    channels: int
    flops: int


class KeptLayer(NamedTuple):
    """One convolution of the start."""

    path: str
    kind: str
    """Such as `depthwise 5x5`."""
    before: LayerSize
    after: LayerSize | None
    """None if it is gone."""

    def figures(self, measure: str) -> tuple[int, int]:
        """Its `channels` or `flops`: those kept, and those at the start."""
        return getattr(self.after, measure, 0), getattr(self.before, measure)

    def share_text(self, measure: str) -> str:
        show = str if measure == "channels" else format_amount
        kept, start = self.figures(measure)
        return f"{show(kept)} of {show(start)}"


def kept_layers(
    start: Architecture, narrowed: Architecture, origins: Sequence[str]
) -> list[KeptLayer]:
    """`origins` has, for each of the narrowed network's layers, its path in `start`."""
    heirs = dict(zip(origins, Channels(narrowed).layers, strict=True))
    return [
        KeptLayer(
            site.path.removeprefix("stages."),
            filter_name(site.node),
            _size(site),
            _size(heirs[site.path]) if site.path in heirs else None,
        )
        for site in Channels(start).layers
        if isinstance(site.node, Conv | Depthwise) and site.path != HEAD
    ]


def filter_name(node: Conv | Depthwise) -> str:
    """Such as `conv 1x7`."""
    rows, columns = node.kernel
    kind = "depthwise" if isinstance(node, Depthwise) else "separable" if node.separable else "conv"
    return f"{kind} {rows}x{columns}"


def _size(site: Site) -> LayerSize:
    return LayerSize(len(site.outputs), site.node.measure(site.shape).flops)


def draw_kept(layers: Sequence[KeptLayer]) -> str:
    """An SVG with bars for each layer's channels and FLOPs: the start's grey, the kept blue."""
    marks = []
    for row, layer in enumerate(layers):
        colour = "#111827" if layer.after else "#8b93a1"
        name = escape(f"{layer.path}, {layer.kind}")
        marks.append(
            f'<text x="{_MARGIN}" y="{_TOP + _ROW * row + 9}" fill="{colour}">{name}</text>'
        )
    for column, (measure, heading) in enumerate((("channels", "channels"), ("flops", "FLOPs"))):
        left = _NAMES + column * (_BAR + _FIGURES)
        scale = _BAR / max(layer.figures(measure)[1] for layer in layers)
        marks.append(f'<text x="{left}" y="{_TOP - 8}" font-weight="bold">{heading}</text>')
        for row, layer in enumerate(layers):
            top, (kept, start) = _TOP + _ROW * row, layer.figures(measure)
            for amount, fill in ((start, _REMOVED), (kept, _KEPT)):
                size = f'width="{scale * amount:.1f}" height="10"'
                marks.append(f'<rect x="{left}" y="{top}" {size} fill="{fill}"/>')
            text = layer.share_text(measure)
            marks.append(f'<text x="{left + scale * start + 4:.1f}" y="{top + 9}">{text}</text>')
    width, height = _NAMES + 2 * (_BAR + _FIGURES), _TOP + _ROW * len(layers) + _MARGIN
    title = "What was kept (blue) of the start (grey)"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="10" fill="#111827" '
        f'role="img"><title>{title}</title><rect width="100%" height="100%" fill="#fff"/>'
        f'<text x="{_MARGIN}" y="24" font-size="14" font-weight="bold">{title}</text>'
        f"{''.join(marks)}</svg>"
    )
