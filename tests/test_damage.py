"""Runs whose files are damaged, and files that are past the stated limits."""

import json
import os
import random
import shutil
import sys

import pytest
import yaml
from helpers import Pretend, results_of, settings_for
from hypothesis import given, settings, strategies
from matplotlib.axes import Axes
from safetensors.torch import load_file

import nas
from nas.config import files
from nas.config.architectures import Template
from nas.data.augmentation import Augmentation
from nas.data.dataset import PIXELS
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.run.folder import locked
from nas.run.preview import write_preview
from search_spaces import Architecture, Concat, Conv, Head, Stage, cost
from search_spaces.architecture import DEEPEST_JSON

BRIEF = "search.trials=4", "baselines=[]", "space.stem.stride=4"


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def zeros(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 3)
        file.write(bytes(40))


def essence(results):
    trials = [(t["fingerprint"], t["state"], t["val_accuracy"]) for t in results["trials"]]
    return trials, results["verdicts"], results["exports"]


def test_what_can_be_made_again_is_set_aside_and_made_again(search, tmp_path, capsys):
    run, expected = tmp_path / "run", search(Pretend(1), *BRIEF)
    best = expected["exports"]["best"]["fingerprint"]
    for pattern, damage, is_trained_again in [
        ("results.json", cut, False),
        ("study.log", zeros, False),
        ("study.log", cut, False),
        ("trainings/*.json", empty, True),
        ("trainings/*.safetensors", cut, True),
        (f"architectures/{best}.json", zeros, True),
    ]:
        damaged = {}
        for path in run.glob(pattern):
            damage(path)
            damaged[run / "damaged" / path.relative_to(run)] = path.read_bytes()
        cut(run / "latency.json")
        assert essence(search(workers := Pretend(1), *BRIEF)) == essence(expected), pattern
        assert bool(workers.jobs) == is_trained_again, pattern
        assert damaged
        assert {path: path.read_bytes() for path in damaged} == damaged
        assert capsys.readouterr().err.count("damaged, and so set aside") == 1
        assert len(nas.open_run(run).study.trials) == 4
    assert essence(results_of(run / "earlier/4_trials")) == essence(expected)
    assert nas.load(run / "export/best").architecture.fingerprint == best


def test_what_cannot_be_made_again_is_named_and_left_alone(search, tmp_path):
    search(Pretend(1), *BRIEF)
    run, generator = tmp_path / "run", random.Random(0)
    whole = (run / "config.yaml").read_bytes()
    lengths = [0, *(generator.randrange(whole.index(b"\nid:")) for _ in range(8))]
    for content in [bytes(len(whole)), b"[" * 5000, *(whole[:length] for length in lengths)]:
        (run / "config.yaml").write_bytes(content)
        for attempt in (lambda: search(Pretend(1), *BRIEF), lambda: nas.find(run=run)):
            with pytest.raises(UserError, match=r"^\S*config.yaml is damaged[^\n]*$"):
                attempt()
        assert (run / "config.yaml").read_bytes() == content
    (run / "config.yaml").write_bytes(whole)

    zeros(run / "study.log")
    with pytest.raises(UserError, match=r"study\.log is damaged; continuing the search"):
        _ = nas.open_run(run).study
    cut(run / "results.json")
    with pytest.raises(UserError, match=r"results\.json is damaged; continue the run"):
        nas.open_run(run)
    assert not (run / "damaged").exists()


def test_a_training_with_a_cut_checkpoint_starts_again(colours, tmp_path, monkeypatch, capsys):
    def fit(name):
        options = "arch=inception_v1", "budget.flops=1M", "checkpoint_minutes=1e-9"
        return nas.fit(*colours, *options, run=tmp_path / name).best.folder / "model.safetensors"

    def stop_halfway(self, job, share):
        if share > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr("nas.exports.folder.add_formats", lambda *_: None)
    monkeypatch.setattr("nas.exports.latency.measure", lambda networks: [1.0] * len(networks))
    monkeypatch.setattr("nas.run.preview.write_preview", lambda *_: None)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("nas.run.progress.Progress.partway", stop_halfway)
        fit("sound")
    shutil.copytree(tmp_path / "sound", tmp_path / "cut")
    (checkpoint,) = tmp_path.glob("cut/trainings/*.checkpoint")
    cut(checkpoint)
    found, expected = load_file(fit("cut")), load_file(fit("sound"))
    assert all(found[name].equal(weights) for name, weights in expected.items())
    assert capsys.readouterr().err.count(checkpoint.name) == 1


def test_a_damaged_cache_is_made_again(tmp_path, write_classes, capsys):
    options = f"data.path={write_classes(tmp_path / 'images')}", f"data.cache={tmp_path / 'cache'}"

    def load():
        dataset, notes = load_dataset(settings_for(*options).data, 64)
        pixels, rows, labels = dataset.split("val")
        return dataset.fingerprint, notes, pixels[rows].tobytes(), labels.tolist()

    expected = load()
    for name in (PIXELS, "side.json", "dataset.json", "notes.json", "val.npy"):
        for damage in (cut, empty):
            (path,) = (tmp_path / "cache").rglob(name)
            damage(path)
            assert load() == load() == expected
            assert capsys.readouterr().err.count("cached images are damaged") == 1


def test_windows_is_pointed_to_wsl_before_anything_is_written(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="use WSL"):
        patch.setattr(sys, "platform", "win32")
        with locked(tmp_path / "run"):
            pass
    assert not (tmp_path / "run").exists()


def nested(forks):
    node = Conv(8)
    for _ in range(forks):
        node = Concat(((node,), (Conv(8),)))
    return Architecture(8, 3, (Stage("only", (node,)),), Head(2))


def test_an_architecture_works_up_to_the_limit_and_is_refused_beyond(tmp_path):
    file, most = tmp_path / "deep.json", (DEEPEST_JSON - 5) // 3
    file.write_text(nested(most).to_json())
    tree = Template(str(file), {}).stored
    assert cost(tree).params == sum(p.numel() for p in nas.build(tree).parameters())
    for text in nested(most + 1).to_json(), "[" * 100_000:
        file.write_text(text)
        with pytest.raises(UserError, match=r"deep\.json: it is nested more than 64 levels deep"):
            Template(str(file), {})


ALIASES = "".join(f"n{i + 1}: &n{i + 1} [{f'*n{i}, ' * 9}]\n" for i in range(10))


@pytest.mark.parametrize("group", ["space", "recipe"])
@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a: " + "[" * 5000 + "]" * 5000, "nested more than 32 levels"),
        ("n0: &n0 1\n" + ALIASES, "more than 10,000 values"),
        ("".join(f"n{i + 1}: &n{i + 1} [*n{i}]\n" for i in range(99)), "nested more than 32"),
        ("a: &a [*a]", r"\*a stands inside what it stands for"),
    ],
    ids=["deep", "aliases", "chained", "circular"],
)
def test_yaml_past_the_limits_is_refused(tmp_path, group, text, complaint):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"own\.yaml: .*{complaint}"):
        settings_for(f"{group}={tmp_path / 'own.yaml'}")


def with_repeats(members):
    """A member that stands twice is dumped as an alias."""
    return strategies.lists(members, min_size=1, max_size=2).map(lambda own: [*own, own[0]])


@settings(max_examples=30)
@given(strategies.recursive(strategies.just(0), with_repeats, max_leaves=12))
def test_the_limits_count_what_a_file_expands_to(document):
    text, expanded = yaml.safe_dump(document), json.dumps(document)
    values = expanded.count("[") + expanded.count("0")
    levels = max(expanded[:i].count("[") - expanded[:i].count("]") for i in range(len(expanded)))

    def passes(most_values, deepest):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(files, "MOST_YAML_VALUES", most_values)
            patch.setattr(files, "DEEPEST_YAML", deepest)
            try:
                files._check_extent(yaml.parse(text))
            except ValueError:
                return False
        return True

    assert passes(values, levels)
    assert not passes(values - 1, levels)
    assert not passes(values, levels - 1)


def test_the_preview_numbers_the_classes_that_its_font_cannot_name(
    tmp_path, write_classes, monkeypatch
):
    images = write_classes(tmp_path / "images", ("café", "кот", "猫"))
    dataset, _ = load_dataset(settings_for(f"data.path={images}").data, 64)
    drawn = []
    monkeypatch.setattr(Axes, "set_yticks", lambda _, places, names: drawn.extend(names))
    write_preview(tmp_path / "preview.png", dataset, Augmentation())
    assert drawn == ["café", "кот", f"class {dataset.classes.index('猫')}"]
