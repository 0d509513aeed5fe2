"""`nas.find`, `nas.fit` and `nas.open_run`."""

import json
import os
import subprocess
import sys
from contextlib import chdir
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import ENVIRONMENT, Pretend, results_of
from hydra import compose, initialize_config_dir
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import nas
from nas.config.keywords import as_arguments
from nas.config.settings import SearchSettings
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.run.records import as_json
from nas.run.request import requested

SEARCH = """nas.find(
    space={"name": "inception_v1", "stem": {"stride": 4}},
    data=(pixels, labels),
    budget={"flops": "1M"},
    recipe={"images": 32, "batch_size": 16},
    search={"trials": 3},
    baselines=[],
    workers=1,
    device="cpu",
)"""
PROGRAM = f"""
import numpy as np
import nas
print("begun")
labels = np.arange(60) % 2
pixels = np.random.default_rng(0).integers(256, size=(60, 16, 16), dtype=np.uint8)
run = {SEARCH}
print("found", run.best.load().classes, len(run.study.trials))
"""


def settings_of(**keywords):
    return requested(SearchSettings, ["space=inception_v3"], keywords)


def dataset_of(data):
    return load_dataset(settings_of(data=data).data, 64)[0]


def test_keywords_mean_what_the_commands_options_do(tmp_path):
    arguments = (
        *("space=inception_v4", "space.stage_a.depth={low:1,high:2}", "space.stem.stride=[2,4]"),
        *("recipe=sgd", "recipe.epochs=1.5", "budget.flops=20M", "budget.params=null"),
        *(
            f"data.path={tmp_path / 'a, b'}",
            "data.flip=true",
            "baselines=[timm:resnet18,'a b.json']",
        ),
    )
    assert requested(SearchSettings, arguments, {}) == settings_of(
        space={"name": "inception_v4", "stage_a": {"depth": {"low": 1, "high": 2}}},
        recipe={"name": "sgd", "epochs": 1.5},
        budget={"flops": 2e7, "params": None},
        data=tmp_path / "a, b",
        baselines=["timm:resnet18", "a b.json"],
        **{"data.flip": True, "space.stem.stride": [2, 4]},
    )
    assert as_arguments({"data": "cifar10", "run": None}) == ["data=cifar10"]
    with pytest.raises(UserError, match=r"did you mean budget\.flops"):
        nas.find(space="inception_v3", budget={"flop": "20M"})
    with pytest.raises(UserError, match="give the tuple as a keyword"):
        nas.find((np.zeros((4, 8, 8)), np.zeros(4)))
    with pytest.raises(UserError, match="seed cannot be a set"):
        nas.fit(arch="inception_v3", seed={1})


def test_arrays_tensors_and_data_sets_give_the_same_images():
    pixels = np.random.default_rng(0).integers(256, size=(60, 12, 12, 3), dtype=np.uint8)
    labels, tensors = np.arange(60) % 3, torch.from_numpy(pixels).permute(0, 3, 1, 2)
    pairs = (pixels, labels), TensorDataset(tensors, torch.from_numpy(labels))
    first, second = map(dataset_of, pairs)
    assert first.fingerprint == second.fingerprint
    assert np.array_equal(first.split("train").pixels, pixels)
    assert settings_of(data=pairs[0]).data == settings_of(data=(pixels.copy(), list(labels))).data

    scaled = settings_of(data=(tensors / 255, labels)).data
    assert "from 0 to 1 become black to white" in load_dataset(scaled, 64)[1][-1]

    test, names = (pixels[:9, ::-1], labels[:9]), np.array(list("zyx"))
    named = dataset_of({"train": pairs[1], "test": test, "classes": names, "size": 8})
    assert (named.classes, named.task.size) == (tuple("zyx"), 8)
    assert named.split("test").labels.tolist() == labels[:9].tolist()


def test_pictures_of_any_size_keep_their_data_sets_classes(tmp_path, write_classes):
    root = write_classes(tmp_path, ("10", "9", "=x"))
    Image.new("L", (40, 25), 200).save(root / "9/large.png")
    folder = ImageFolder(root)
    dataset = dataset_of(Subset(folder, range(len(folder))))
    assert list(dataset.classes) == folder.classes == ["10", "9", "=x"]
    assert np.sum(list(dataset.summary()["class_counts"].values()), 0).tolist() == [20, 21, 20]
    left = dataset_of({"path": root, "exclude": ["large.png", "=x"]})
    assert np.sum(list(left.summary()["class_counts"].values()), 0).tolist() == [20, 20]


def test_labels_that_were_changed_do_not_take_the_old_ones_names(tmp_path, write_classes):
    root = write_classes(tmp_path)

    class Relabelled(Dataset):
        dataset = ImageFolder(root)

        def __len__(self):
            return len(self.dataset)

        def __getitem__(self, index):
            image, label = self.dataset[index]
            return image, int(label == 0)

    assert dataset_of(Relabelled()).classes == ("0", "1")
    signed = ImageFolder(root, target_transform=lambda label: 1 if label else -1)
    assert dataset_of(signed).classes == ("-1", "1")


def test_pictures_in_memory_keep_their_transparency_and_classes_of_one_name():
    levels = np.random.default_rng(0).integers(1, 256, size=(30, 8, 8), dtype=np.uint8)
    levels[:, 0, 0] = 0
    pictures = [Image.fromarray(each).convert("P") for each in levels]
    for picture in pictures:
        picture.info["transparency"] = 0
    dataset = dataset_of({"train": (pictures, [0, 1] * 15), "classes": ["crane", "crane"]})
    assert dataset.classes == ("crane (0)", "crane (1)")
    assert (dataset.split("train").pixels[:, 0, 0] == 128).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((4, 8, 8)), "a lone ndarray; give a path, a pair"),
        ((np.zeros((4, 8, 8)), [0, 1]), "4 images and 2 labels"),
        ([np.zeros((8, 8))], "an item of data is a ndarray, not a pair"),
        ([(np.zeros((8, 8)), 0), (np.zeros((9, 9)), 1)], "have 2 shapes"),
        ([], "has no images"),
        ({"test": []}, "no train split"),
        (DataLoader([1]), r"give its \.dataset"),
    ],
)
def test_data_of_another_form_is_refused(data, message):
    with pytest.raises(UserError, match=message):
        nas.find(space="inception_v3", data=data)


def test_an_opened_search_has_typed_results_and_a_study_of_its_own(search, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        search(Pretend(stop_after=20))
    early = nas.open_run(tmp_path / "run")
    assert early.best.folder is None and not early.verdicts and "No answer yet" in str(early)

    search(Pretend())
    run, written = nas.open_run(tmp_path / "run"), results_of(tmp_path / "run")
    assert as_json(run.results) == written
    assert [network.trial for network in run.front] == written["front"]
    assert [v.against for v in run.verdicts] == ["inception_v3", "inception_v4", "rescaled"]
    assert [row.role for row in run.results.comparison] == ["searched", *["fitted"] * 2, "rescaled"]
    assert run.best.test_accuracy == written["exports"]["best"]["test_accuracy"]
    for network in (run.best, run.front[0]):
        assert network.load().architecture.fingerprint == network.fingerprint

    journal = (run.folder / "study.log").read_bytes()
    assert {trial.number for trial in run.study.best_trials} == set(written["front"])
    run.study.set_user_attr("mine", 1)
    assert (run.folder / "study.log").read_bytes() == journal
    with pytest.raises(UserError, match="holds no search"):
        nas.open_run(tmp_path)


def test_a_folder_alone_continues_its_search_from_anywhere(search, tmp_path):
    options = "data.path=images", "recipe=sgd", "space.stem.stride=4", "search.trials=5"
    with chdir(tmp_path), pytest.raises(KeyboardInterrupt):
        search(first := Pretend(stop_after=4), *options)
    with (second := Pretend()).serving():
        run = nas.find(run=tmp_path / "run")
        assert len(run.results.trials) == 5
        assert {job.recipe for job in second.jobs} == {first.jobs[0].recipe}
        assert not set(first.jobs) & set(second.jobs)
        assert len(nas.find(run=run.folder, search={"trials": 6}).results.trials) == 6
        with pytest.raises(UserError, match=r"recipe\.optimizer was sgd, now muon"):
            nas.find(run=run.folder, recipe="fast")
    recorded = nas.open_run(run.folder).results.run.command.split()
    assert {"space.stem.stride=4", "search.trials=6"} <= set(recorded)


def test_fit_leaves_its_callers_hydra_and_random_numbers_alone(
    colours, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("nas.exports.folder.add_formats", Mock())
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    state = torch.get_rng_state()
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        run = nas.fit(*colours, arch="inception_v1", budget={"flops": "1M"}, run=tmp_path / "run")
        assert compose("theirs").answer == 42
    assert torch.equal(state, torch.get_rng_state())
    assert (run.front, run.verdicts, run.study) == ([run.best], [], None)
    assert run.best == nas.fit(run=run.folder).best == nas.open_run(run.folder).best
    assert run.best.flops <= 1e6 and run.best.test_accuracy is not None

    log = capsys.readouterr().err
    assert "\r" not in log and 1 <= log.count("Training: ") <= 3


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(PROGRAM)
    printed = subprocess.check_output(
        [sys.executable, script], cwd=tmp_path, env=os.environ | ENVIRONMENT, text=True
    )
    assert printed.count("begun") == 1
    assert printed.endswith("found ['0', '1'] 3\n")


def test_a_notebook_can_search_and_fit(tmp_path):
    from jupyter_client.manager import start_new_kernel

    again = """
fitted = nas.fit(arch=run.best.folder, data=(pixels, labels), recipe={"images": 128})
print("fitted", fitted.best.fingerprint == run.best.fingerprint)
"""
    manager, client = start_new_kernel(cwd=str(tmp_path), env=os.environ | ENVIRONMENT)
    messages = []
    try:
        for cell in (PROGRAM, again, "run"):
            reply = client.execute_interactive(cell, output_hook=messages.append, timeout=300)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    shown = json.dumps([message["content"] for message in messages])
    assert "['0', '1']" in shown and "fitted True" in shown and "nas.open_run('runs/" in shown
