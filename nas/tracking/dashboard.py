"""How a search looks in W&B: its sweep and its saved workspace."""

from typing import Any

from nas.config.wandb import WandbSettings
from nas.run.records import SearchResults
from nas.tracking.entries import SUPERSEDED, digest, flatten
from search_spaces import Space
from search_spaces.families.own import is_own

_METRIC = "val_accuracy"


def _title(results: SearchResults) -> str:
    return f"{results.run.name} ({results.run.id})"


def describes(sweep: dict[str, Any], results: SearchResults) -> bool:
    """Whether this sweep configuration is the search's, whatever its folder is called now."""
    return str(sweep.get("name")).endswith(f"({results.run.id})")


def _ranges(results: SearchResults) -> dict[str, dict[str, Any]]:
    """For each part of the network, the knobs that are searched, in a sweep's notation."""
    parts: dict[str, dict[str, Any]] = {}
    written = results.options.get("space", {})
    if written and not is_own(written["family"]):  # small images leave out the later stages
        space = Space.from_dict(written).at_size(results.data.size)
        used = {name.partition(".")[0] for name in space.ranges}
        written = {part: knobs for part, knobs in written.items() if part in used}
    for part, knobs in written.items():
        for knob, allowed in knobs.items() if isinstance(knobs, dict) else ():
            if isinstance(allowed, list):
                notation = {"values": allowed}
            elif isinstance(allowed, dict):
                kind = type(allowed["low"] + allowed["high"])  # W&B refuses an int with a float
                notation = {"min": kind(allowed["low"]), "max": kind(allowed["high"])}
            else:
                continue
            parts.setdefault(part, {}).update(dict.fromkeys(flatten({part: {knob: 0}}), notation))
    return parts


def sweep_config(results: SearchResults) -> dict[str, Any]:
    return {
        "name": _title(results),
        "description": f"Optuna chooses the trials. Accuracies are {results.metric}.",
        "controller": {"type": "local"},
        "method": "random",  # required, and unused by a local controller that never asks W&B
        "metric": {"name": _METRIC, "goal": "maximize"},
        "parameters": {"target_flops": {"min": 0, "max": results.budget.flops}}
        | {name: knob for part in _ranges(results).values() for name, knob in part.items()},
    }


def save_workspace(settings: WandbSettings, results: SearchResults, sweep_url: str) -> str:
    """Returns its URL. Leaves an existing workspace as its users have arranged it."""
    import wandb_workspaces.reports.v2.interface as panels
    import wandb_workspaces.workspaces as workspaces
    from wandb_workspaces.workspaces.errors import SpecVersionError, UnsupportedViewError

    assert settings.entity and settings.project
    view = digest(results.run.id)
    url = f"{sweep_url.rpartition('/sweeps/')[0]}?nw={view}"
    try:
        workspaces.Workspace.from_url(url)
        return url
    except (ValueError, SpecVersionError, UnsupportedViewError) as error:
        if "not found" not in str(error):
            return url  # it exists, in a form that this version of the library cannot read

    flops, score = panels.SummaryMetric("flops"), panels.SummaryMetric(_METRIC)
    overview: list[Any] = [
        panels.ScatterPlot(
            title=f"Validation {results.metric} by FLOPs (multiply-adds); colour: images seen",
            x=flops,
            y=score,
            z=panels.SummaryMetric("images"),
            log_x=True,
        ),
        panels.ParameterImportancePlot(with_respect_to=_METRIC),
        panels.LinePlot(title="Training loss", x="images", y=["train_loss"]),
    ]
    column = panels.ParallelCoordinatesPlotColumn
    coordinates: list[Any] = [
        panels.ParallelCoordinatesPlot(
            title=part,
            columns=[*(column(panels.Config(k)) for k in knobs), column(flops), column(score)],
        )
        for part, knobs in _ranges(results).items()
    ]
    workspace = workspaces.Workspace(
        entity=settings.entity,
        project=settings.project,
        name=_title(results).encode("ascii", "replace").decode(),  # emoji are refused
        sections=[
            workspaces.Section(name="Search", panels=overview, is_open=True),
            workspaces.Section(name="Knobs", panels=coordinates, is_open=True),
        ],
        runset_settings=workspaces.RunsetSettings(
            filters=[
                workspaces.Metric("Group") == results.run.id,
                workspaces.Tags().notin([SUPERSEDED]),
            ]
        ),
    )
    workspace._internal_name = f"nw-{view}-v"  # the only way to choose a name to find it by
    workspace.save()  # type: ignore[no-untyped-call]
    return url
