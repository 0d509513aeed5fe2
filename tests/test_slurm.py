"""Workers through submitit: on its local executor, and under scripts/one_host_slurm.sh on Slurm."""

import os
import subprocess
import time

import psutil
import pytest
from helpers import ENVIRONMENT, command, command_line, results_of

OPTIONS = "+space=inception_v1", "baselines=[]", "space.stem.stride=4", "search.trials=4"
SLURM = "launcher=slurm", "launcher.gpus=0", "launcher.cpus=1", "launcher.memory_gb=2"
needs_slurm = pytest.mark.skipif(
    "ONE_HOST_SLURM" not in os.environ, reason="run under scripts/one_host_slurm.sh"
)


def test_submitit_runs_the_workers(colours, tmp_path):
    command(
        "search",
        *colours,
        *OPTIONS,
        *SLURM,
        "launcher.cluster=local",
        "workers=1",
        f"run={tmp_path}",
    )
    assert [trial["failure"] for trial in results_of(tmp_path)["trials"]] == [None] * 4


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
