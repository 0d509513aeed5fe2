"""Writing a run's trainings into the folders of its `export/`."""

import sys
from collections.abc import Mapping

from nas.errors import UserError
from nas.exports.metadata import CARD
from nas.exports.origins import origin_files
from nas.run.records import Export, as_json
from nas.run.run import Run
from nas.training.job import Job, Outcome
from search_spaces import AnyArchitecture, Architecture, cost

_SAMPLES = 16


def export(run: Run, jobs: Mapping[str, Job]) -> dict[str, Export]:
    """Time each of these stored trainings' networks, and write it to `export/NAME` for `nas.load`.

    Call while nothing trains.
    """
    run.latencies.measure(_trained(run, job)[1] for job in jobs.values())
    return export_untimed(run, jobs)


def export_untimed(run: Run, jobs: Mapping[str, Job]) -> dict[str, Export]:
    """As `export`, but at any time: a network that has not been timed yet gets no latency."""
    from nas.exports.folder import write_plain

    store, dataset, exports = run.store, run.setup.dataset, {}
    for name, job in jobs.items():
        outcome, network = _trained(run, job)
        exports[name] = Export(
            fingerprint=network.fingerprint,
            **cost(network)._asdict(),
            latency_ms=run.latencies.known.get(network.fingerprint),
            images=outcome.narrowed.images if outcome.narrowed else job.images,
            seed=job.seed,
            metric=run.setup.metric,
            val_accuracy=outcome.val_accuracy,
            test_accuracy=outcome.test_accuracy if job.test else None,
        )
        origins = {}
        if outcome.narrowed and isinstance(job.architecture, Architecture):
            origins = origin_files(job.architecture, outcome.narrowed.origins)
        about = {"classes": dataset.classes, "preprocessing": dataset.preprocessing.to_dict()}
        about |= as_json(exports[name]) | {"augmentation": as_json(job.augmentation)}
        weights = store.weights(job).read_bytes()
        write_plain(run.folder / "export" / name, network, weights, about, origins)
    return exports


def _trained(run: Run, job: Job) -> tuple[Outcome, AnyArchitecture]:
    outcome = run.store.get(job)
    assert outcome is not None
    return outcome, run.store.trained_architecture(job, outcome)


def add_every_format(run: Run, name: str) -> None:
    """To an export that lacks them, checking each on validation images too. Then calibrate it."""
    import torch

    from nas.exports.assessment import assess, is_unmeasured, sample
    from nas.exports.folder import add_formats

    folder, dataset = run.folder / "export" / name, run.setup.dataset
    if not (folder / CARD).exists():  # the card is written last
        images = sample(dataset.split("val"), dataset.preprocessing, _SAMPLES)
        add_formats(folder, torch.from_numpy(images))
    if is_unmeasured(folder):
        assess(folder, dataset)


def export_baselines(run: Run, jobs: Mapping[str, Job]) -> None:
    """In every format that each allows. No verdict depends on those, so trouble is only printed."""
    for name, job in jobs.items():
        try:
            export(run, {name: job})
            add_every_format(run, name)
        except UserError as error:
            print(f"{name} is exported in part only: {error}", file=sys.stderr)
