"""SVG drawings of a network's modules, with the data flowing downward."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from search_spaces.architecture import Architecture
from search_spaces.budget import format_amount
from search_spaces.cost import Block, modules, parts
from search_spaces.nodes import (
    Chain,
    Concat,
    Conv,
    Depthwise,
    Gate,
    GlobalPool,
    Node,
    Pool,
    Residual,
    Shape,
    Shares,
)

_WIDTH, _HEIGHT, _GAP, _MARGIN, _TITLE = 104, 26, 14, 10, 44
_LETTER = 7.5
_NARROWEST = 210  # the title's room
_FILLS = {
    "point": "#dbeafe",
    "square": "#fde3b8",
    "line": "#f9d4e4",
    "pool": "#d3f0de",
    "join": "#e5e7eb",
}


class Diagram(NamedTuple):
    """A drawing, with the name for its file."""

    name: str
    svg: str


class _Drawing(NamedTuple):
    """Entered at (0, 0) and left at (0, height)."""

    width: float
    height: float
    marks: str

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:g} {y:g})">{self.marks}</g>'


def diagrams(architecture: Architecture) -> Iterator[Diagram]:
    """The stem, each reduction, and each distinct module of each stage."""
    for name, blocks in parts(architecture).items():
        if not name.startswith("stage"):
            yield Diagram(name, _sheet(name, blocks))
            continue
        runs = modules(blocks)
        places: dict[Chain, list[int]] = {}
        for number, run in enumerate(runs, start=1):
            places.setdefault(tuple(block.node for block in run), []).append(number)
        for first, *others in places.values():
            span = f"modules {first} to {others[-1]}" if others else f"module {first}"
            if others and others[-1] - first != len(others):
                span = "modules " + ", ".join(map(str, [first, *others]))
            title = f"{name}, {span}" if len(runs) > 1 else name
            last = runs[(others or [first])[-1] - 1]
            yield Diagram(f"{name}_{first}", _sheet(title, last, " in the last" if others else ""))


def _sheet(title: str, blocks: Sequence[Block], where: str = "") -> str:
    chain = _chain(tuple(block.node for block in blocks))
    body = _stack([_label(blocks[0].input), chain, _label(blocks[-1].output)])
    width, height = max(body.width, _NARROWEST) + 2 * _MARGIN, body.height + _TITLE + _MARGIN
    flops = format_amount(sum(block.flops for block in blocks))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="sans-serif" font-size="12" '
        f'text-anchor="middle" fill="#111827" role="img"><title>{escape(title)}</title>'
        f'<rect width="100%" height="100%" rx="6" fill="#fff"/>'
        f'<text x="50%" y="20" font-size="14" font-weight="bold">{escape(title)}</text>'
        f'<text x="50%" y="36" font-size="11" fill="#59626f">{flops} multiply-adds{where}</text>'
        f"{body.at(width / 2, _TITLE)}</svg>"
    )


def _chain(chain: Chain) -> _Drawing:
    return _stack([_node(node) for node in chain])


def _node(node: Node) -> _Drawing:
    match node:
        case Conv(channels):
            return _filter(node, "sep. " if node.separable else "", f": {channels}")
        case Depthwise():
            return _filter(node, "depthwise ", "")
        case Pool(kind, side):
            return _box(f"{'max' if kind == 'max' else 'avg'} {side}x{side}{_stride(node)}", "pool")
        case GlobalPool():
            return _box("global average", "pool")
        case Concat():
            return _side_by_side([_chain(branch) for branch in node.branches])
        case Shares():
            total = sum(node.shares)
            shares = (_box(f"{share}/{total} of them", "join") for share in node.shares)
            pairs = zip(shares, node.branches, strict=True)
            branches = _side_by_side([_stack([box, *map(_node, chain)]) for box, chain in pairs])
            return _stack([_box("split the channels", "join"), branches])
        case Residual():
            scale = [] if node.scale == 1 else [_box(f"times {node.scale:g}", "join")]
            after = {"linear": "", "relu": ", ReLU"}.get(node.activation, f", {node.activation}")
            return _bypassed(_stack([_chain(node.body), *scale]), f"add{after}")
        case Gate():
            return _bypassed(_chain(node.body), "multiply")
    # BatchNorm reads "batch norm", and so does any kind of layer that is added later.
    return _box(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(node).__name__).lower(), "join")


def _filter(node: Conv | Depthwise, before: str, after: str) -> _Drawing:
    rows, columns = node.kernel
    kind = "line" if rows != columns else "point" if rows == 1 else "square"
    dilation = f", dilated {node.dilation}" if node.dilation > 1 else ""
    activation = "" if node.activation == "relu" else f", {node.activation}"
    return _box(f"{before}{rows}x{columns}{_stride(node)}{dilation}{activation}{after}", kind)


def _bypassed(body: _Drawing, join: str) -> _Drawing:
    """The body, and a wire that takes its input around it to the box that joins the two."""
    box = _box(join, "join")
    whole = _stack([body, box])
    left, level = -whole.width / 2 - _GAP, whole.height - _HEIGHT / 2
    skip = _wire(f"M0 {-_GAP / 2:g}H{left:g}V{level:g}H{-box.width / 2:g}")
    marks = _wire(f"M0 0V{_GAP}") + _Drawing(0, 0, skip + whole.marks).at(0, _GAP)
    return _Drawing(whole.width + 2 * _GAP, whole.height + _GAP, marks)


def _stride(node: Conv | Depthwise | Pool) -> str:
    return f" /{node.stride}" if node.stride > 1 else ""


def _stack(drawings: Sequence[_Drawing]) -> _Drawing:
    marks, y = [], 0.0
    for index, drawing in enumerate(drawings):
        if index:
            marks.append(_wire(f"M0 {y:g}v{_GAP}"))
            y += _GAP
        marks.append(drawing.at(0, y) if y else drawing.marks)
        y += drawing.height
    return _Drawing(max((drawing.width for drawing in drawings), default=0), y, "".join(marks))


def _side_by_side(branches: Sequence[_Drawing]) -> _Drawing:
    width = sum(branch.width for branch in branches) + _MARGIN * (len(branches) - 1)
    bottom = max(branch.height for branch in branches) + 2 * _GAP
    marks, left = [], -width / 2
    for branch in branches:
        x = left + branch.width / 2
        marks += [_wire(f"M0 0H{x:g}v{_GAP}m0 {branch.height:g}V{bottom:g}"), branch.at(x, _GAP)]
        left += branch.width + _MARGIN
    marks.append(_box("concatenate", "join", width).at(0, bottom))
    return _Drawing(width, bottom + _HEIGHT, "".join(marks))


def _box(text: str, kind: str, width: float = _WIDTH) -> _Drawing:
    width = max(width, _LETTER * len(text))
    frame = f'x="{-width / 2:g}" width="{width:g}" height="{_HEIGHT}" rx="4"'
    marks = f'<rect {frame} fill="{_FILLS[kind]}" stroke="#6b7280"/><text y="17">{text}</text>'
    return _Drawing(width, _HEIGHT, marks)


def _label(shape: Shape) -> _Drawing:
    text = f"{shape.height}x{shape.width}, {shape.channels} channel{'s' * (shape.channels > 1)}"
    return _Drawing(_WIDTH, 18, f'<text y="13">{text}</text>')


def _wire(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="#6b7280"/>'
