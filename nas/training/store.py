"""Every training of a run, under a key of all that its outcome depends on."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from nas.errors import UserError
from nas.files import write_json, write_whole
from nas.training.job import IMAGENET, Job, Outcome
from search_spaces import AnyArchitecture, Architecture


class Store:
    """The files of a run's trainings: outcomes, weights, checkpoints and architectures."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self._trainings = run / "trainings"
        self._architectures = run / "architectures"

    def get(self, job: Job) -> Outcome | None:
        path = self._trainings / f"{job.key}.json"
        if not path.exists():
            return None
        with _readable(path):
            return Outcome(**json.loads(path.read_bytes())["outcome"])

    def put(self, job: Job, outcome: Outcome, weights: bytes | None) -> None:
        self.put_architecture(job.architecture)
        if weights is not None:
            write_whole(self.weights(job), weights)
        record = {"job": job.identity, "outcome": asdict(outcome)}
        write_json(self._trainings / f"{job.key}.json", record)
        self.checkpoint(job).unlink(missing_ok=True)

    def weights(self, job: Job) -> Path:
        return self._trainings / f"{job.key}.safetensors"

    def start(self, job: Job) -> Path:
        """The weights that a training starts from, unless it starts from scratch."""
        return self.run / IMAGENET / f"{job.architecture.parent}.safetensors"

    def checkpoint(self, job: Job) -> Path:
        return self._trainings / f"{job.key}.checkpoint"

    def keep_only_weights_of(self, jobs: Iterable[Job]) -> None:
        """Call when nothing is training: checkpoints go too."""
        wanted = set(map(self.weights, jobs))
        for pattern in ("*.safetensors", "*.checkpoint"):
            for path in set(self._trainings.glob(pattern)) - wanted:
                path.unlink()

    def architecture(self, fingerprint: str) -> AnyArchitecture:
        with _readable(path := self._architectures / f"{fingerprint}.json"):
            return Architecture.from_json(path.read_bytes())

    def trained_architecture(self, job: Job, outcome: Outcome) -> AnyArchitecture:
        """The one that the job's weights and scores belong to."""
        narrowed = outcome.narrowed
        return self.architecture(narrowed.fingerprint) if narrowed else job.architecture

    def put_architecture(self, architecture: AnyArchitecture) -> None:
        if not (path := self._architectures / f"{architecture.fingerprint}.json").exists():
            write_whole(path, architecture.to_json())


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
