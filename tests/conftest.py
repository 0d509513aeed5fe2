from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import results_of, settings_for
from hypothesis import HealthCheck, settings
from PIL import Image

from nas.study import coordinator
from nas.study.plan import Plan
from search_spaces import cost

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def write_classes():
    """Writes noisy pictures whose class shows in which colour is brightest."""

    def write(root, names=("red", "green", "blue"), count=20, size=16, seed=0):
        generator = np.random.default_rng(seed)
        for label, name in enumerate(names):
            (root / name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.integers(180, size=(size, size, 3), dtype=np.uint8)
                pixels[..., label % 3] += 40
                Image.fromarray(pixels).save(root / name / f"{index:03}.png")
        return root

    return write


@pytest.fixture(scope="session")
def colours(tmp_path_factory, write_classes):
    """Options for a quick real run on easy pictures."""
    root = write_classes(tmp_path_factory.mktemp("colours"), count=60)
    return [f"data.path={root}", "device=cpu", "recipe.batch_size=16", "recipe.images=128"]


@pytest.fixture
def search(tmp_path, monkeypatch, write_classes):
    """Runs a search into `tmp_path / "run"` on pretended workers, without its slowest files."""
    images = write_classes(tmp_path / "images", size=28)
    monkeypatch.setattr("nas.exports.folder.add_formats", Mock())
    monkeypatch.setattr("nas.exports.latency.measure", lambda nets: list(map(slowness, nets)))
    monkeypatch.setattr("nas.exports.latency.estimate", slowness)
    monkeypatch.setattr("nas.results.views.plot_front", Mock())
    monkeypatch.setattr(coordinator, "show_data", Mock())

    def run(workers, *arguments):
        monkeypatch.setattr(coordinator, "open_workers", lambda s: nullcontext(workers.serve(s)))
        base = f"data.path={images}", f"run={tmp_path / 'run'}", "device=cpu", "search.trials=12"
        coordinator.coordinate(Plan.make(settings_for(*base, "recipe.images=4096", *arguments)))
        results = results_of(tmp_path / "run")
        del results["run"]
        return results

    return run


def slowness(architecture):
    return cost(architecture).flops / 1e7 + len(getattr(architecture, "blocks", ())) / 100
