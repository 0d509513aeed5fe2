"""Which trained network goes into which folder of `export/`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas.config.architectures import named_budget
from nas.config.settings import TimedBudgetSettings
from nas.errors import UserError
from nas.exports.origins import origin_files
from nas.results.reading import Results
from nas.results.tables import cost_text, metric_name
from nas.results.verdicts import Entrant
from nas.study.latency import Latencies
from nas.study.setup import Setup
from nas.study.trainings import Trainings
from nas.training.job import Job
from nas.training.store import Store
from search_spaces import Architecture, Task, TimmModel, cost

_SAMPLES = 16


def export(setup: Setup[Any], name: str, job: Job, latencies: Latencies) -> dict[str, Any]:
    """Write a stored training to `export/NAME`, and return its cost and scores."""
    from nas.exports.folder import write_plain

    store, dataset, folder = Store(setup.run), setup.dataset, setup.run / "export" / name
    outcome = store.get(job)
    assert outcome is not None
    architecture, narrowed = store.trained_architecture(job, outcome), outcome.narrowed
    facts = {
        "fingerprint": architecture.fingerprint,
        **cost(architecture)._asdict(),
        "latency_ms": latencies.known.get(architecture.fingerprint),
        "images": narrowed.images if narrowed else job.images,
        "seed": job.seed,
        "metric": setup.settings.metric,
        "val_accuracy": outcome.val_accuracy,
        "test_accuracy": outcome.test_accuracy if job.test else None,
    }
    origins = {}
    if narrowed and isinstance(job.architecture, Architecture):
        origins = origin_files(job.architecture, narrowed.origins)
    about = {"classes": dataset.classes, "preprocessing": dataset.preprocessing.to_dict()}
    write_plain(folder, architecture, store.weights(job).read_bytes(), about | facts, origins)
    return facts


def export_timm_baseline(
    setup: Setup[Any], entrant: Entrant, trainings: Trainings, latencies: Latencies
) -> Entrant:
    """Ship the best seed of a timm model, since it may win. Any other entrant is left alone."""
    from nas.exports.folder import METADATA, TIMM_CONFIG

    if entrant.best_seed is None:
        return entrant
    job, _, architecture = entrant.best_seed
    if not isinstance(architecture, TimmModel):
        return entrant
    name = f"timm_{architecture.model}_{job.key[:6]}"
    folder = setup.run / "export" / name
    try:
        # Release 0.2.0 wrote timm's two files only. They stay, to spare training it again.
        if not (folder / METADATA).exists() and not (folder / TIMM_CONFIG).exists():
            trainings.restore_weights([job])
            export(setup, name, job, latencies)
        if (folder / METADATA).exists():
            complete(setup, name)
    except UserError as error:  # the comparison does not depend on those formats
        print(f"{entrant.name} is exported in part only: {error}", file=sys.stderr)
    return replace(entrant, export=name)


def complete(setup: Setup[Any], name: str) -> None:
    """Add every format to an export, checking each on validation images too."""
    import torch

    from nas.data.batches import Split
    from nas.exports.folder import CARD, add_formats

    folder, dataset = setup.run / "export" / name, setup.dataset
    if not (folder / CARD).exists():  # the card is written last
        val = Split(dataset.split("val"), dataset.preprocessing, torch.device("cpu"))
        add_formats(folder, next(val.in_order(_SAMPLES)))


def choose_export(results: Results, budget: TimedBudgetSettings) -> str:
    """The exported network with the best validation score in the search, within the budget."""
    exports, preprocessing = results["exports"], results["data"]["preprocessing"]
    task = Task(preprocessing["size"], len(preprocessing["mean"]), len(results["data"]["classes"]))
    flops = None if budget.flops == "auto" else named_budget(budget, task).flops
    limits = {"flops": flops, "params": budget.params, "latency_ms": budget.latency_ms}
    front = [f"trial_{number}" for number in results["front"]]
    if budget.latency_ms and "latency_ms" not in exports["best"]:
        raise UserError("this run has no latencies yet; repeat its search command to add them")
    # The front's best was retrained and tested, and that training is the one to ship.
    for name in ["best", *reversed(front)]:
        if all(limit is None or exports[name][key] <= limit for key, limit in limits.items()):
            return name
    offers = "; ".join(cost_text(exports[name]) for name in front)
    raise UserError(f"no network of the front is within that budget; it has: {offers}")


def complete_export(run: Path, results: Results, name: str) -> str:
    """Add every format to an export, and say what it is."""
    from nas.exports.folder import add_formats

    folder, facts = run / "export" / name, results["exports"][name]
    add_formats(folder)
    split = "val" if facts["test_accuracy"] is None else "test"
    caveat = "validation, as the best of many tries" if split == "val" else "the test split"
    return (
        f"{folder}: {cost_text(facts)}; {facts[f'{split}_accuracy']:.1%} {metric_name(results)} on "
        f"{caveat}\nIts timm, ONNX and torch.export forms each give the trained network's "
        "outputs. README.md there shows how to use them."
    )
