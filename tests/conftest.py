import gc
import os
from copy import copy, deepcopy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import randomize_norms, results_of
from hydra.core.global_hydra import GlobalHydra
from hypothesis import HealthCheck, settings
from PIL import Image
from threadpoolctl import threadpool_limits

import nas
from nas.config import compose
from nas.errors import UserError
from nas.machine import collect_rarely
from nas.network import pretrained
from nas.starts import Scratch
from nas.workers.here import working_here
from search_spaces import Space, cost

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
collect_rarely()
# One core for each process of the tests. Further threads would spin while they wait for one.
torch.set_num_threads(1)
threadpool_limits(1, "blas")
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile our sources anew


def pytest_collection_finish():
    gc.freeze()  # what has been imported is never garbage


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting():
    """For the disk, to which Optuna syncs each line, or for a core that another test is using."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda _: None)
        patch.setattr("nas.workers.local.cpu_cores", lambda: 1)
        yield


def remembering(function, key, copied=copy):
    """The function, called once for each `key` of its arguments other than None."""
    answers = {}

    def remembered(*arguments, **options):
        if (known := key(*arguments, **options)) is None:
            return function(*arguments, **options)
        if known not in answers:
            answers[known] = function(*arguments, **options)
        return copied(answers[known])

    return remembered


@pytest.fixture(scope="session", autouse=True)
def each_config_composed_once():
    """Hydra takes a tenth of a second, and hundreds of tests differ in their paths alone."""

    def of_options(groups, values, folder=None):
        has_own_files = folder or any("." in choice for choice in groups.values())
        if has_own_files or GlobalHydra.instance().is_initialized():
            return None
        return repr((groups, values, os.environ.get("XDG_CACHE_HOME")))

    with pytest.MonkeyPatch.context() as patch:
        once = remembering(compose.compose_groups, of_options, deepcopy)
        patch.setattr(compose, "compose_groups", once)
        yield


@pytest.fixture(scope="session", autouse=True)
def each_width_solved_once():
    """Most searches of the tests draw the same points, and the answers are pure functions."""

    def of_space(space, *arguments, **options):
        return repr((space.family.name, space.ranges, arguments, options))

    def of_knobs(start, knobs, limits, fill):
        return None if limits.latency_ms else repr((start.task, knobs, limits.budget, fill))

    with pytest.MonkeyPatch.context() as patch:
        for name in ("fit", "in_effect", "_extreme"):
            patch.setattr(Space, name, remembering(getattr(Space, name), of_space))
        patch.setattr(Scratch, "_fit", remembering(Scratch._fit, of_knobs))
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
    """Runs a search into `tmp_path / "run"` on pretended workers, without its slowest files.

    Its sampler is the random one, which takes half the time, unless a test names another.
    """
    images = write_classes(tmp_path / "images", size=28)
    monkeypatch.setattr("nas.exports.folder.add_formats", Mock())
    monkeypatch.setattr("nas.exports.latency.measure", lambda nets: list(map(slowness, nets)))
    monkeypatch.setattr("nas.exports.latency.estimate", slowness)
    monkeypatch.setattr("nas.results.views.plot_front", Mock())
    monkeypatch.setattr("nas.run.preview.write_preview", Mock())

    def run(workers, *arguments):
        base = f"data.path={images}", f"run={tmp_path / 'run'}", "device=cpu", "search.trials=12"
        quick = "recipe.images=4096", "search.sampler=random", "augment=none"
        with workers.serving():
            nas.find("+space=inception_v3", *base, *quick, *arguments)
        results = results_of(tmp_path / "run")
        del results["run"]
        return results

    return run


@pytest.fixture
def training_here(monkeypatch):
    """Real trainings in this process, which take less time than a worker does to start."""

    def open_workers(setup, store):
        return working_here(setup.dataset, "cpu", store, checkpoint_seconds=120)

    monkeypatch.setattr("nas.run.run.open_workers", open_workers)


@pytest.fixture
def offline(monkeypatch):
    """Downloads give seeded random weights, but for names that are added to the returned set."""
    missing = set()

    def download(name, file, create):
        if name in missing:
            raise UserError(f"cannot load timm/{name}")
        torch.manual_seed(0)
        randomize_norms(model := create(name))
        return model

    monkeypatch.setattr(pretrained, "_download", download)
    return missing


def slowness(architecture):
    return cost(architecture).flops / 1e7 + len(getattr(architecture, "blocks", ())) / 100
