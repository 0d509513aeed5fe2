"""Workers through submitit: on its local executor, and under scripts/one_host_slurm.sh on Slurm."""

import os
import re
import subprocess
import time
from unittest.mock import Mock

import psutil
import pytest
from helpers import ENVIRONMENT, command, command_line, results_of, settings_for

import nas
from nas.workers import slurm
from nas.workers.launcher import LauncherSettings
from nas.workers.slurm import SlurmLauncher

OPTIONS = "+space=inception_v1", "baselines=[]", "space.stem.stride=4", "search.trials=4"
SLURM = "launcher=slurm", "launcher.gpus=0", "launcher.cpus=1", "launcher.memory_gb=2"
needs_slurm = pytest.mark.skipif(
    "ONE_HOST_SLURM" not in os.environ, reason="run under scripts/one_host_slurm.sh"
)


def test_submitit_runs_the_workers(colours, tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("nas.exports.folder.add_formats", Mock())
    local = "launcher.cluster=local", "workers=1", "recipe.images=32", f"run={tmp_path}"
    nas.find(*colours, *OPTIONS, *SLURM, *local)
    assert [trial["failure"] for trial in results_of(tmp_path)["trials"]] == [None] * 4


@pytest.mark.parametrize("own", [None, "2,3", "GPU-8932f937"])
def test_a_local_try_shows_its_worker_this_machines_gpus(tmp_path, monkeypatch, own):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if own:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", own)
    monkeypatch.setattr("submitit.local.local.subprocess.Popen", start := Mock())
    start.return_value.pid = 1
    worker = SlurmLauncher(LauncherSettings("slurm", "local"), ["cuda"]).start(tmp_path)
    monkeypatch.setenv(
        "CUDA_VISIBLE_DEVICES", start.call_args.kwargs["env"]["CUDA_VISIBLE_DEVICES"]
    )
    seen = []
    monkeypatch.setattr(slurm, "serve", lambda _: seen.append(os.getenv("CUDA_VISIBLE_DEVICES")))
    worker.job.submission().result()
    assert seen == [own or "0"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "--gres=gpu:1 --mem=16GB --no-requeue"),
        (["mem-per-cpu=4G"], "--gres=gpu:1 --mem-per-cpu=4G --no-requeue"),
        (["mem_per_gpu=9G", "gpus=a100:1"], "--gpus=a100:1 --mem-per-gpu=9G --no-requeue"),
        (["mem=null", "exclusive=false", "qos=null"], "--gres=gpu:1 --no-requeue"),
        (["mem=0", "exclusive=true"], "--exclusive --gres=gpu:1 --mem=0 --no-requeue"),
    ],
)
def test_sbatch_gets_each_request_once(tmp_path, monkeypatch, options, expected):
    for program in ("sbatch", "srun"):
        (tmp_path / program).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\necho job 7\n')
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    settings = settings_for("launcher=slurm", *(f"launcher.sbatch.{each}" for each in options))
    SlurmLauncher(settings.launcher, ["cuda"]).start(tmp_path / "mailbox")
    sent = re.findall(r"#SBATCH (--(?:mem|g|no-|ex|qos).*)", (tmp_path / "script").read_text())
    assert sorted(sent) == expected.split()


def queue(*options):
    line = ["squeue", "--noheader", "--format=%i", "--name=inception-nas", *options]
    return subprocess.check_output(line, text=True).split()


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


@needs_slurm
def test_cancelled_and_preempted_jobs_are_made_good(colours, tmp_path):
    line = command_line(
        "search", *colours, *OPTIONS, *SLURM, "recipe.images=1600", "workers=3", f"run={tmp_path}"
    )
    with psutil.Popen(line, env=os.environ | ENVIRONMENT) as search:
        wait_for(lambda: search.poll() or any(tmp_path.glob("trainings/*.json")))
        subprocess.run(
            ["scancel", queue("--states=RUNNING")[0], queue("--states=PENDING")[0]], check=True
        )
        wait_for(lambda: len(list(tmp_path.glob("trainings/*.json"))) > 3)
        subprocess.run(["srun", "--partition=urgent", "--cpus-per-task=2", "true"], check=True)
    assert search.returncode == 0
    results = results_of(tmp_path)
    assert [trial["failure"] for trial in results["trials"]] == [None] * 4
    assert results["verdicts"]
    assert (tmp_path / "faults.log").read_text().count("asked to stop") >= 2
    wait_for(lambda: not queue())


@needs_slurm
def test_a_job_that_slurm_refuses_is_one_line(colours, tmp_path):
    options = *colours, *OPTIONS, *SLURM, "launcher.partition=nowhere", f"run={tmp_path}"
    assert "invalid partition" in command("search", *options, status=2).stderr.splitlines()[-1]
