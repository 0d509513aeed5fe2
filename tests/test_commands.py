"""Real trainings through `nas.search` and `nas.train`."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from helpers import (
    DENSE,
    ENVIRONMENT,
    PROJECT,
    command,
    command_line,
    results_of,
)
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import nas

STATUSES = "workers/*/*/status"


@pytest.mark.parametrize("space", [*DENSE, "inception", "inception_mobile"])
def test_a_smoke_search_of_each_space(colours, tmp_path, space, training_here):
    options = f"space={space}", f"run={tmp_path}", "workers=1", "search.trials=3", "baselines=[]"
    brief = "recipe.images=32", "budget.flops=6M", "space.stem.stride=4"
    nas.find(*colours, *options, *brief)
    results = results_of(tmp_path)
    assert not any(trial["failure"] for trial in results["trials"])
    assert [verdict["against"] for verdict in results["verdicts"]] == ["rescaled"]
    assert nas.load(tmp_path / "export/best").classes == ["blue", "green", "red"]


def test_unbalanced_images_are_judged_by_balanced_accuracy(tmp_path, write_classes, capsys):
    write_classes(tmp_path / "images/train", ("red", "green"), count=120)
    write_classes(tmp_path / "images/test", ("red", "green"), count=60, seed=1)
    for path in [*tmp_path.glob("images/*/green/0[1-9]*"), *tmp_path.glob("images/*/green/1*")]:
        path.unlink()
    options = f"data.path={tmp_path / 'images'}", "budget.flops=1M", "recipe.images=256"
    nas.fit("arch=inception_v1", *options, run=tmp_path / "run")
    printed = capsys.readouterr().out
    assert "judged by balanced accuracy" in printed
    assert "Always answering 'red' would score 85.7% accuracy and 50.0% balanced" in printed

    model, paths = nas.load(tmp_path / "run/export/best"), sorted(tmp_path.glob("images/test/*/*"))
    logits = model(torch.stack([model.preprocess(Image.open(path)) for path in paths]))
    guesses = np.array(model.classes)[logits.argmax(1)]
    score = balanced_accuracy_score([path.parent.name for path in paths], guesses)
    assert results_of(tmp_path / "run")["exports"]["best"]["test_accuracy"] == pytest.approx(score)


def test_two_processes_train_one_network_and_its_export_trains_again(colours, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    options = *colours, "recipe.images=640"
    first = "arch=inception_v2", "budget.flops=2M", f"run={tmp_path / 'first'}"
    printed = command("train", *options, *first, python=torchrun).stdout
    assert printed.count("Plan:") == printed.count("2 processes") == 1
    facts = results_of(tmp_path / "first")["exports"]["best"]
    assert facts["test_accuracy"] > 0.8
    assert facts["flops"] <= 2e6

    nas.fit(*options, arch=tmp_path / "first/export/best", run=tmp_path / "again")
    alone, shared = (results_of(tmp_path / name) for name in ("again", "first"))
    assert alone["exports"]["best"]["fingerprint"] == facts["fingerprint"]
    # The same batches and weights; only the statistics of normalization are per process.
    assert shared["training"]["curve"] == pytest.approx(alone["training"]["curve"], abs=0.35)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_search_and_its_workers_and_says_how_to_go_on(colours, tmp_path, stop):
    line = command_line(
        "search",
        "+space=inception_v3",
        *colours,
        "recipe.images=1G",
        f"run={tmp_path}",
        "workers=1",
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell makes its background jobs ignore SIGINT, and their children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen(line, env=os.environ | ENVIRONMENT, preexec_fn=heed, **pipes) as search:
        assert search.stdout.readline().startswith("Plan:")
        while not any("working" in path.read_text() for path in tmp_path.glob(STATUSES)):
            assert search.poll() is None
            time.sleep(0.05)
        workers = search.children()
        search.send_signal(stop)
        _, errors = search.communicate(timeout=60)
    assert search.returncode == 130
    assert f"To continue, repeat the command with run={tmp_path}" in errors
    assert "Traceback" not in errors
    assert workers
    assert not any(worker.is_running() for worker in workers)
    assert len(list(tmp_path.glob("trainings/*.checkpoint"))) == 1


def test_a_search_survives_being_killed(colours):
    script = [sys.executable, PROJECT / "scripts/kill_and_resume.py", "--kills=4"]
    options = (
        "workers=1",
        "search.trials=6",
        "space=inception_v1",
        "baselines=[]",
        "space.stem.stride=4",
    )
    environment = os.environ | ENVIRONMENT
    result = subprocess.run(
        [*script, *colours, *options], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "the results equal those of an undisturbed search" in result.stdout
