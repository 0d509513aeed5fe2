"""What the reports of a search and of a training share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nas.durations import format_duration
from nas.results import commands, tables
from nas.results.colours import colour
from nas.results.report.charts import Chart, Scale
from nas.results.statistics import seed_mean
from nas.run.records import NetworkRecord, SearchResults, TrainResults
from nas.training.store import Store
from search_spaces import Architecture
from search_spaces.budget import format_amount
from search_spaces.diagram import diagrams

Lines = dict[str, list[tuple[float, float]]]
"""The points of a chart's lines, by name."""


def render(template: str, results: SearchResults | TrainResults, run: Path, **values: Any) -> str:
    """Whatever is put into a template is escaped, unless it is `Markup`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "amount": tables.amount,
        "cheapest_match": tables.cheapest_match,
        "colour": colour,
        "cost_columns": tables.cost_columns,
        "cost_text": tables.cost_text,
        "commas": "{:,}".format,
        "duration": format_duration,
        "interval": seed_mean,
        "is_over": tables.is_over,
        "length_text": tables.training_length,
        "margin": tables.margin,
        "mean": mean,
        "ms": tables.milliseconds,
        "percent": "{:.1%}".format,
        "points": tables.points,
    }
    return environment.get_template(template).render(
        results=results,
        run=run,
        name=run.resolve().name,
        metric=tables.metric_name(results),
        commands=commands,
        **values,
    )


def stored_tree(run: Path, fingerprint: str) -> Architecture | None:
    try:
        stored = Store(run).architecture(fingerprint)
    except FileNotFoundError:  # only the results were copied
        return None
    return stored if isinstance(stored, Architecture) else None  # a timm model has no tree


def drawn(run: Path, network: NetworkRecord) -> Markup:
    """The diagrams of its modules."""
    tree = stored_tree(run, network.fingerprint)
    # The drawings escape the only text in them that is not ours.
    return Markup("".join(svg for _, svg in diagrams(tree)) if tree else "")


def loss_chart(curves: Mapping[str, Sequence[float]], images: int) -> tuple[Chart, Lines] | None:
    """Each curve has the mean losses of equal stretches of a training of this length."""
    lines = {
        name: [((index + 0.5) * images / len(curve), loss) for index, loss in enumerate(curve)]
        for name, curve in curves.items()
        if curve
    }
    losses = [loss for line in lines.values() for _, loss in line]
    chart = Chart(Scale([0, images], format_amount), Scale(losses, "{:.3g}".format))
    return (chart, lines) if lines else None
