"""The pool and real worker processes, around a trainer that misbehaves on order."""

import errno
import multiprocessing
import os
import signal
import time
from dataclasses import replace
from unittest.mock import Mock

import psutil
import pytest
import torch
from helpers import RECIPES

from nas.data.augmentation import Augmentation
from nas.errors import UserError
from nas.training.faults import CaptureError
from nas.training.graphs import GraphedStep
from nas.training.job import Job, Outcome
from nas.workers import worker
from nas.workers.mailbox import Mailbox
from nas.workers.pool import Pool, open_pool
from search_spaces import reference

JOB = Job(reference("inception_v1", size=8, width=0.02), "", Augmentation(), RECIPES["fast"], 1, 0)
FORK = multiprocessing.get_context("fork")  # starts in milliseconds, and keeps the patches


class Process(FORK.Process):
    def last_words(self):
        return f"code {self.exitcode}"


class Launcher:
    shares_devices, threads, poll_seconds = True, 1, 0.005

    def __init__(self, *devices):
        self.devices, self.started = devices, []

    def start(self, mailbox):
        self.started.append(Process(target=worker.serve, args=(str(mailbox),)))
        self.started[-1].start()
        return self.started[-1]

    def stop(self, processes):
        for process in processes:
            process.kill()
            process.join()


@pytest.fixture
def run_jobs(tmp_path, monkeypatch):
    """Runs jobs that are told apart by `data`. `behave(name, attempt, pulse)` is the training."""

    def run(behave, names, devices=("cpu:0", "cpu:0"), hang_seconds=60):
        def train(job, pulse):
            with (tmp_path / job.data).open("a") as attempts:
                attempts.write(".")
            score = behave(job.data, len((tmp_path / job.data).read_text()), pulse)
            return Outcome(1, val_accuracy=score or 0)

        monkeypatch.setattr("nas.training.trainer.Trainer", lambda *_: Mock(run=train))
        monkeypatch.setattr("nas.data.dataset.Dataset.open", Mock())
        monkeypatch.setattr(worker, "_PULSE_SECONDS", 0.05)
        launcher, outcomes = Launcher(*devices), {}
        options = {"checkpoint_seconds": 1, "hang_seconds": hang_seconds}
        try:
            with open_pool(launcher, tmp_path, tmp_path, **options) as pool:
                while pool.count < sum(device != "tpu" for device in devices):
                    pool.wait(1)
                for name in names:
                    pool.start(replace(JOB, data=name))
                while len(outcomes) < len(names):
                    outcomes |= {job.data: outcome for job, outcome in pool.wait(1)}
        finally:
            assert not any(process.is_alive() for process in launcher.started)
        return outcomes

    return run


def throw(error):
    raise error


FAULTS = {
    "the worker was killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "the worker hung": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "out of memory": lambda: throw(torch.OutOfMemoryError("CUDA out of memory")),
    "ZeroDivisionError: division by zero": lambda: 1 / 0,
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_fault_costs_a_retry_and_then_only_that_job(run_jobs, tmp_path, reason):
    def behave(name, attempt, pulse):
        if name == "always" or (name, attempt) == ("once", 1):
            FAULTS[reason]()

    hang_seconds = 1.5 if "hung" in reason else 60
    outcomes = run_jobs(behave, ["always", "once", "a", "b"], hang_seconds=hang_seconds)
    assert outcomes.pop("always").failure.startswith(reason)
    assert not any(outcome.failure for outcome in outcomes.values())
    assert [len((tmp_path / name).read_text()) for name in ("always", "once", "a")] == [2, 2, 1]
    assert (tmp_path / "faults.log").read_text().count(f" {reason}") >= 3


def test_after_running_out_of_memory_a_job_has_its_device_to_itself(run_jobs):
    def behave(name, attempt, pulse):
        if (name, attempt) == ("large", 1):
            torch.empty(10**14)
        time.sleep(0.2)
        siblings = psutil.Process().parent().children()
        return sum(other.cmdline() == psutil.Process().cmdline() for other in siblings)

    outcomes = run_jobs(behave, ["large", *"abcdefg"], ["cpu:0", "cpu:0", "cpu:0", "cpu:1"])
    assert outcomes["large"].val_accuracy == 2  # itself, and the worker of the other device
    assert not any(outcome.failure for outcome in outcomes.values())


def test_a_long_training_that_shows_a_pulse_has_not_hung(run_jobs):
    def behave(name, attempt, pulse):
        for _ in range(30):
            time.sleep(0.1)
            pulse(0)
        return attempt

    assert run_jobs(behave, ["long"], hang_seconds=1.5)["long"].val_accuracy == 1


def test_preemption_uses_up_no_attempt(run_jobs):
    def behave(name, attempt, pulse):
        if attempt < 5:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
        return attempt

    assert run_jobs(behave, ["unlucky"])["unlucky"].val_accuracy == 5


def test_after_a_failed_capture_a_new_worker_trains_without_graphs(run_jobs, tmp_path):
    def behave(name, attempt, pulse):
        if GraphedStep.is_allowed:
            raise CaptureError("capture failed")
        return 1 / (attempt - 2)  # so the job also needs its own second attempt

    assert run_jobs(behave, ["a"], ["cpu"])["a"].val_accuracy == 1
    assert (tmp_path / "faults.log").read_text().count("new workers train without graphs") == 1


@pytest.mark.parametrize(
    ("devices", "shares_devices", "at_once"),
    [
        (["cpu"] * 3, True, 3),
        (["cuda:0", "cuda:1"] * 3, True, 2),
        (["mps"] * 2, True, 1),
        (["cuda"] * 4, False, 4),
    ],
)
def test_workers_on_one_gpu_are_timed_as_one(tmp_path, devices, shares_devices, at_once):
    pool = Pool(Mock(devices=devices, shares_devices=shares_devices), tmp_path, {}, 60)
    pool.wait = lambda _: [(JOB, Outcome(JOB.images / 100))]
    assert pool.images_per_second(JOB) == pytest.approx(100 * at_once)


def test_a_full_disk_stops_the_run_and_fails_no_job(run_jobs):
    with pytest.raises(OSError, match="No space left"):
        run_jobs(lambda *_: throw(OSError(errno.ENOSPC, "No space left on device")), ["a"])


def test_workers_that_cannot_start_stop_the_run_with_their_error(run_jobs):
    with pytest.raises(UserError, match=r"workers cannot start on tpu: RuntimeError: .*tpu"):
        run_jobs(Mock(), ["a"], ["tpu"])


def test_one_broken_device_leaves_the_others_working(run_jobs, tmp_path):
    def behave(name, attempt, pulse):
        while "going on with 1 workers" not in (tmp_path / "faults.log").read_text():
            time.sleep(0.05)

    (tmp_path / "faults.log").touch()
    assert not run_jobs(behave, ["a"], ["cpu:0", "tpu"])["a"].failure


def test_a_refused_replacement_is_asked_for_again(run_jobs, monkeypatch):
    start, refusals = Launcher.start, iter([False, True, True, False])
    monkeypatch.setattr("nas.workers.pool._PAUSE_AFTER_REFUSAL", 0.05)
    monkeypatch.setattr(
        Launcher, "start", lambda *a: throw(UserError("busy")) if next(refusals) else start(*a)
    )
    assert not run_jobs(lambda _, attempt, __: 1 / (attempt - 1), ["a"], ["cpu"])["a"].failure


def test_a_distant_worker_ends_when_its_coordinator_falls_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(worker, "_work", lambda *_: time.sleep(600))
    Mailbox(tmp_path / "0").post("setup")
    process = Launcher().start(tmp_path / "0")
    process.join(60)
    assert process.exitcode == 1
