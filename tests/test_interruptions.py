"""Ctrl-C and SIGTERM in a training, and what takes over after a fault of the device."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from helpers import CPU, ENVIRONMENT, RECIPES, settings_for

from nas.data.augmentation import Augmentation
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.training import choice
from nas.training.faults import CaptureError, is_out_of_memory
from nas.training.interruptions import HeldSignals
from nas.training.job import Job
from nas.training.loss import Loss
from nas.training.scoring import Scores
from nas.training.store import Store
from nas.training.trainer import Trainer
from nas.workers.here import working_here
from search_spaces import reference

TREE = reference("inception_v1", size=16, classes=3, width=0.05)
JOB = Job(TREE, "", Augmentation(True, 0.1), RECIPES["fast"], 128, seed=0)


@pytest.fixture(scope="module")
def dataset(colours):
    return load_dataset(settings_for(*colours).data, 64)[0]


@contextmanager
def handled(number, handler):
    earlier = signal.signal(number, handler)
    try:
        yield
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, earlier)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_within_a_step_loses_no_step(dataset, tmp_path, monkeypatch, number):
    trainer, calls, shares = Trainer(dataset, CPU, Store(tmp_path), 600), [], []
    whole = trainer.run(JOB)

    def interrupted(*arguments, sound=Loss.__call__):
        calls.append(None)
        if len(calls) == 7:
            signal.raise_signal(number)
        return sound(*arguments)

    monkeypatch.setattr(Loss, "__call__", interrupted)
    with handled(number, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        trainer.run(JOB)
    resumed = trainer.run(JOB, shares.append)
    assert (shares[0], len(calls)) == (1, 8)
    assert replace(resumed, seconds=0) == replace(whole, seconds=0)


def test_a_signal_while_scoring_loses_no_step(dataset, tmp_path, monkeypatch):
    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return Scores(*arguments)

    trainer, job = Trainer(dataset, CPU, Store(tmp_path), 600), replace(JOB, test=True)
    whole = trainer.run(job)
    with monkeypatch.context() as patch, handled(signal.SIGTERM, signal.default_int_handler):
        patch.setattr("nas.training.trainer.Scores", interrupted)
        with pytest.raises(KeyboardInterrupt):
            trainer.run(job)
    monkeypatch.setattr(Loss, "__call__", Mock(side_effect=AssertionError))
    assert replace(trainer.run(job), seconds=0) == replace(whole, seconds=0)


def test_a_second_ctrl_c_does_not_wait_and_a_programs_own_handler_is_obeyed():
    save, own = Mock(), Mock()
    with handled(signal.SIGINT, signal.default_int_handler), HeldSignals(save):
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert not save.called
    with handled(signal.SIGTERM, own), HeldSignals(save) as signals:
        for count in (1, 2):
            signal.raise_signal(signal.SIGTERM)
            assert own.call_count == count - 1
            signals.obey()
            assert own.call_count == save.call_count == count


def test_a_training_in_another_thread_leaves_signals_alone():
    def train():
        with HeldSignals(Mock()) as signals:
            signals.obey()
            return signal.getsignal(signal.SIGTERM)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(train).result() is signal.getsignal(signal.SIGTERM)


def train_here(dataset, store):
    with working_here(dataset, "cpu", store, 600) as here:
        here.start(JOB)
        while not (ended := here.wait(1, Mock())):
            pass
    return ended


def test_after_a_failed_capture_a_new_process_trains(dataset, tmp_path, monkeypatch, capsys):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Loss, "__call__", Mock(side_effect=CaptureError("capture failed")))
    ((job, outcome),) = train_here(dataset, Store(tmp_path))
    assert (job, outcome.failure, Store(tmp_path).get(JOB)) == (JOB, None, outcome)
    assert Loss.__call__.call_count == 1
    assert "capture failed, so a new process trains without graphs" in capsys.readouterr().err


def test_running_out_of_the_cpus_memory_is_one_line(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(Loss, "__call__", lambda *_: torch.empty(10**14))
    with pytest.raises(UserError, match=r"^out of memory; try a smaller"):
        train_here(dataset, Store(tmp_path))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("MPS backend out of memory (MPS allocated: 9.00 GB)", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_a_lack_of_memory_is_known_by_each_librarys_words(message, expected):
    later = RuntimeError("operation failed due to a previous error during capture")
    later.__context__ = RuntimeError(message)
    assert is_out_of_memory(later.__context__) == is_out_of_memory(later) == expected


@pytest.mark.parametrize(
    ("capability", "advice"),
    [((6, 1), "sm_61.*sm_75 to sm_120.*whl/cu126$"), ((13, 0), "get-started"), ((8, 9), r"\)$")],
)
def test_a_gpu_without_kernels_is_passed_over_with_advice(monkeypatch, capsys, capability, advice):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120"])
    monkeypatch.setattr(choice, "failure_in_a_new_process", lambda *_: "no kernel image")
    assert [choice.choose_device("auto", JOB.recipe) for _ in range(2)] == ["cpu", "cpu"]
    (note,) = capsys.readouterr().err.splitlines()
    with pytest.raises(UserError, match=f"no kernel image.*{advice}") as refusal:
        choice.choose_device("cuda:0", JOB.recipe)
    assert note.endswith(str(refusal.value).removeprefix("device=cuda:0:"))


def test_a_step_is_tried_in_a_process_of_its_own(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    assert choice.failure_in_a_new_process("cpu", JOB.recipe) is None
    error = "torch.AcceleratorError: CUDA error: no kernel image is available"
    ended = Mock(returncode=1, stderr=f"Traceback:\n  a()\n{error}\nFor debugging, pass this\n")
    monkeypatch.setattr("subprocess.run", Mock(return_value=ended))
    assert choice.failure_in_a_new_process("cuda:7", JOB.recipe) == error
