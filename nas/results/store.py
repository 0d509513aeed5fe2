"""Every training of a run, under a key of all that its outcome depends on."""

import json
from dataclasses import asdict
from pathlib import Path

from nas.files import write_json, write_whole
from nas.training.job import Job, Outcome
from search_spaces import Architecture


class Store:
    def __init__(self, run: Path) -> None:
        self._trainings = run / "trainings"
        self._architectures = run / "architectures"

    def get(self, job: Job) -> Outcome | None:
        path = self._trainings / f"{job.key}.json"
        if not path.exists():
            return None
        outcome = Outcome(**json.loads(path.read_bytes())["outcome"])
        lacks_weights = job.keep_weights and not outcome.failure and not self.weights(job).exists()
        return None if lacks_weights else outcome

    def put(self, job: Job, outcome: Outcome, weights: bytes | None) -> None:
        self.put_architecture(job.architecture)
        if weights is not None:
            write_whole(self.weights(job), weights)
        record = {"job": job.identity, "outcome": asdict(outcome)}
        write_json(self._trainings / f"{job.key}.json", record)

    def weights(self, job: Job) -> Path:
        return self._trainings / f"{job.key}.safetensors"

    def architecture(self, fingerprint: str) -> Architecture:
        return Architecture.from_json((self._architectures / f"{fingerprint}.json").read_bytes())

    def put_architecture(self, architecture: Architecture) -> None:
        if not (path := self._architectures / f"{architecture.fingerprint}.json").exists():
            write_whole(path, architecture.to_json())
