"""Which folders are the classes. Each refusal is tested by following its advice."""

import shutil
import tarfile

import numpy as np
import pytest
from data_helpers import (
    advice,
    folders,
    lines,
    put,
    read,
    refusal,
    rows_of,
    same_scenes_in_every_test,  # noqa: F401
    scene,
    splits_of_each,
    used,
)
from hypothesis import given, strategies

from nas.data.labels import in_natural_order
from nas.data.tree import Exclusion, only


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("names", "levels"),
    [
        (["bird/owl", "bird/wren", "fish/cod"], [("bird", "fish"), ("cod", "owl", "wren")]),
        (["train/mon/ok", "train/mon/ng", "train/tue/ok"], [("mon", "tue"), ("ng", "ok")]),
        (["x/a/p/q", "x/a/p/r", "x/b/s"], [("a", "b"), ("p", "s"), ("q", "r", "s")]),
        (["a/old/jpg", "a/new/jpg", "b/jpg"], [("a", "b"), ("b", "new", "old")]),
    ],
)
def test_nested_folders_offer_each_level(root, names, levels):
    options = advice(refusal(folders(root, *names)))
    assert options[-1] == "data.level=last"
    assert [read(root, option).classes for option in options] == levels
    assert advice(refusal(root, "data.level=7")) == options


@pytest.mark.parametrize(
    ("names", "tested"),
    [
        (["cat/images", "dog/images"], None),
        (["cat/of cats", "dog/of dogs"], None),
        (["all/v2/cat", "all/v2/dog"], None),
        (["cat", "dog", "test/cat", "test/dog"], "test/"),
        (["cat/train", "dog/train", "cat/test", "dog/test"], "/test/"),
        (["trainset/cat", "trainset/dog", "testset/cat", "testset/dog"], "testset/"),
        (["a_train/a_train/cat", "a_train/a_train/dog", "a_test/a_test/cat", "pred"], "a_test/"),
        (["Train/cat/images", "Train/dog/images", "val/images", "Test/dog"], "Test/"),
    ],
)
def test_layouts_with_one_reading(root, names, tested):
    dataset = read(folders(root, *names))
    assert dataset.classes == ("cat", "dog")
    assert all(label in name for name, label in used(dataset).items())
    if tested:
        found = {name for name, split in used(dataset, "split").items() if split == "test"}
        assert found == {name for name in rows_of(dataset) if tested in name}


def test_a_flat_test_folder_is_no_class_but_some_classes_sound_like_splits(root, tmp_path):
    dataset = read(folders(root, "ok", "worn", "Test"))
    assert dataset.classes == ("ok", "worn")
    assert rows_of(dataset)["Test/0.png"]["left out"] == "no class"
    listed = lines(tmp_path / "classes", "ok", "Test")
    assert read(root, f"data.classes={listed}").classes == ("ok", "Test")
    assert read(folders(tmp_path / "b", "valid", "invalid")).classes == ("invalid", "valid")
    assert read(folders(tmp_path / "c", "bus", "car", "train", "test")).classes[-1] == "train"
    unsure = folders(tmp_path / "d", "flask", "jar", "test_tube")
    assert [len(read(unsure, option).classes) for option in advice(refusal(unsure))] == [3, 2]


@pytest.mark.parametrize("extra", ["dev", "validation"])
def test_a_further_split_is_not_dropped_unasked(root, extra):
    folders(root, *(f"{split}/{name}" for split in ("train", "val", extra) for name in "ab"))
    dataset = read(root, *advice(refusal(root)))
    assert rows_of(dataset)[f"{extra}/a/0.png"]["left out"] == "data.exclude"


@pytest.mark.parametrize(("layout", "level"), [("{label}/p{n}", 1), ("p{n}/{label}", "last")])
def test_other_folders_than_the_classes_are_groups(root, layout, level):
    folders(root, *(layout.format(label=c, n=n) for c in "ab" for n in range(7)), count=3)
    patient = lambda name: name[name.index("p") :][:2]  # noqa: E731
    assert splits_of_each(read(root, f"data.level={level}"), patient) == 1
    assert splits_of_each(read(root, f"data.level={level}", "data.group=none"), patient) > 1


@pytest.mark.parametrize("table", ["data/labels.csv", "labels.csv"])
def test_a_table_that_contradicts_the_folders_is_named(root, tmp_path, table):
    folders(root, "batch_a", "batch_b")
    start = "" if "/" in table else "data/"
    rows = (f"{start}batch_{b}/{n}.png,{'xy'[n % 2]}" for b in "ab" for n in range(8))
    lines(tmp_path / table, "file,label", *rows)
    by_table, by_folders = advice(refusal(root))
    assert read(root, by_table).classes == ("x", "y")
    assert read(root, by_folders).classes == ("batch_a", "batch_b")


def test_a_table_that_agrees_with_the_folders_adds_its_groups(root):
    folders(root, "a", "b", count=12)
    rows = (f"{c}/{n}.png,{ord(c)},{c}{n // 2}" for c in "ab" for n in range(12))
    lines(root / "about.csv", "file,code,lesion", *rows)
    dataset = read(root, advice(refusal(root))[0])
    assert dataset.classes == ("a", "b")
    assert splits_of_each(dataset, lambda name: (name[0], int(name[2:-4]) // 2)) == 1


def test_a_spreadsheet_is_named_but_credits_are_no_labels(root):
    folders(root, "a", "b")
    lines(root / "LICENSE.txt", *(f"{c}/{n}.png by {c} {'x ' * n}" for c in "ab" for n in range(8)))
    assert rows_of(read(root)).keys() >= {"a/0.png", "LICENSE.txt"}
    (root / "Labels.xlsx").touch()
    assert "Labels.xlsx" in refusal(root)
    assert read(root, *advice(refusal(root))).classes == ("a", "b")


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("{c}/{n}.png", "{c}/{n}_mask.png"),
        ("{c}/scan ({n}).png", "{c}/scan ({n})-Segmentation.jpg"),
        ("{c}/img_{n}.png", "{c}/gt_{n}.png"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/images/{n}.png", "{c}/outlines/{n}.png"),
        ("{c}/{c}{n}.png", "truth/{c}{n}.png"),
    ],
)
def test_masks_are_refused_by_name(root, picture, mask):
    names = [{"c": c, "n": n} for c in ("ill", "well") for n in range(8)]
    for name in names:
        put(root / picture.format(**name), scene(48))
        shape = np.zeros((48, 48), np.uint8)
        shape[8 : 16 + 8 * (name["n"] % 4), 16:40] = 255
        put(root / mask.format(**name), shape)
    message = refusal(root)
    assert "masks" in message
    assert used(read(root, *advice(message))).keys() == {picture.format(**name) for name in names}


@pytest.mark.parametrize("splits", [[""], ["train/", "test/"]])
def test_a_second_copy_is_refused_by_name(root, tmp_path, splits):
    folders(root, *(f"{split}{name}" for split in splits for name in "ab"))
    clean = read(root).fingerprint
    shutil.move(shutil.copytree(root, tmp_path / "copy"), root / "data")
    message = refusal(root)
    assert "'data' is a second copy" in message
    assert read(root, *advice(message)).fingerprint == clean


def test_runs_and_caches_in_the_folder_are_not_data(root, monkeypatch):
    monkeypatch.chdir(folders(root, "a", "b"))
    first = read(".", "data.cache=cache")
    put(root / "runs/one/preview.png")
    lines(root / "runs/one/config.yaml", "format: 1")
    first.write_splits(root / "runs/one/splits.csv")
    lines(root / "search.log", "Plan: ...")
    assert read(".", "data.cache=cache").folder == first.folder
    assert read(".", "data.cache=other").fingerprint == first.fingerprint
    packed = shutil.make_archive(root.with_name("packed"), "zip", root)
    assert read(packed).fingerprint == first.fingerprint


def test_a_log_file_gets_whole_lines_of_progress(tmp_path, monkeypatch, capsys):
    read(folders(tmp_path / "quick", "a", "b"))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("nas.data.decoding._LOG_SECONDS", 0)
    read(folders(tmp_path / "slow", "a", "b"))
    assert capsys.readouterr().err.split("\n")[-2:] == ["Decoding: 16 of 16 images", ""]


def test_numbered_classes_are_in_numeric_order_from_every_source(root, tmp_path):
    names = ("-1", "2", "10")
    folders(root, *names)
    table = lines(root / "x" / "t", *(f"{c}/{n}.png,{c}" for c in names for n in range(8)))
    table = table.rename(tmp_path / "t.csv")
    (root / "x").rmdir()
    pixels = np.stack([scene() for _ in range(24)])
    np.savez(tmp_path / "a.npz", x=pixels, y=np.repeat(names[::-1], 8))
    order = lines(tmp_path / "order", "10", "-1", "2")
    for source in (root, table, tmp_path / "a.npz"):
        assert read(source).classes == names
        assert read(source, f"data.classes={order}").classes == ("10", "-1", "2")
    assert used(read(root, f"data.classes={order}"))["10/0.png"] == "10"


@given(strategies.sets(strategies.integers(0, 10**6)), strategies.sampled_from(["{}", "grade {}b"]))
def test_names_that_differ_in_a_number_go_by_it(numbers, form):
    assert in_natural_order(map(form.format, numbers)) == list(map(form.format, sorted(numbers)))


def test_a_link_to_nothing_is_refused(root):
    folders(root, "a", "b")
    (root / "c").symlink_to("/no/such/disk")
    archive = shutil.make_archive(root.with_name("packed"), "tar", root)
    for source in (root, archive):
        message = refusal(source)
        assert "c links to /no/such/disk" in message
        assert read(source, *advice(message)).classes == ("a", "b")


@pytest.mark.parametrize("damage", ["cut", "cut within a header", "zeros", "rubbish"])
def test_a_tar_that_ends_early_is_refused(root, damage):
    path = root.with_suffix(".tar")
    with tarfile.open(path, "w") as tar:
        tar.add(folders(root, "a", "b"), "")
    with tarfile.open(path) as tar:
        at = tar.getmembers()[-2].offset
    whole = path.read_bytes()
    rest = {"zeros": bytes(512) + whole[at + 512 :], "rubbish": b"?" * 512 + whole[at + 512 :]}
    rest |= {"cut": b"", "cut within a header": whole[at : at + 100]}
    path.write_bytes(whole[:at] + rest[damage])
    assert "cannot unpack" in refusal(path)


def test_every_file_is_in_splits_csv(root):
    folders(root, "train/a", "train/b", "test/a", "extra")
    for name in ("notes.md", "train/a/scan.dcm", "train/b/=1+1.txt"):
        lines(root / name, "?")
    rows = rows_of(read(root, "data.exclude=7.png"))
    assert rows.keys() == {str(p.relative_to(root)) for p in root.rglob("*") if p.is_file()}
    assert all(bool(row["split"]) != bool(row["left out"]) for row in rows.values())
    assert "matches no file" in refusal(root, "data.exclude=7.png,8.png")


@pytest.mark.parametrize(
    ("globs", "covered"),
    [
        ("*_M.png", ["a/1_m.png"]),
        ("masks", ["masks/1.png", "a/masks/1.png"]),
        ("/masks", ["masks/1.png"]),
        ("**/masks/*", ["masks/1.png", "a/masks/1.png"]),
        ("a/masks/", ["a/masks/1.png"]),
        ("[a*.png,ab]", ["ab/2.png"]),
        ("[23].png", ["ab/2.png"]),
    ],
)
def test_globs(globs, covered):
    names = ["a/1_m.png", "masks/1.png", "a/masks/1.png", "ab/2.png"]
    assert list(filter(Exclusion(globs).covers, names)) == covered


@given(strategies.text("ab,[]*?é!", min_size=1, max_size=6))
def test_the_advised_glob_covers_just_its_folder(name):
    exclusion = Exclusion(f"{only(name)},{only('z')}")
    assert exclusion.covers(f"{name}/1.png") and exclusion.covers("z/1.png")
    assert not exclusion.covers(f"{name}a/1.png") and not exclusion.covers(f"y/{name}/1.png")
