import csv
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from PIL import Image
from test_data import load, pixels_of, random_images

from nas.data import archives, cache, decoding, sources
from nas.data.dataset import SPLITS, Dataset
from nas.errors import UserError

os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture
def root(tmp_path, write_classes):
    return write_classes(tmp_path / "images")


@pytest.fixture(scope="module")
def clean(tmp_path_factory, write_classes):
    folder = write_classes(tmp_path_factory.mktemp("clean"))
    return folder, fingerprint(folder)


def fingerprint(path, *arguments):
    return load(f"data.path={path}", *arguments)[0].fingerprint


def table(dataset, tmp_path):
    dataset.write_splits(tmp_path / "splits.csv")
    return list(csv.DictReader((tmp_path / "splits.csv").read_text("utf-8-sig").splitlines()))


def released_cases(root, write_classes):
    write_classes(root / "a", ("10", "2", "e\u0301", "f"))
    write_classes(root / "a/2", ("005", "005 b"), count=3, size=20, seed=1)
    shutil.copytree(root / "a/f", root / "a/10/copy")
    write_classes(root / "b/Train")
    write_classes(root / "b/valid", count=4)
    for path in root.glob("b/*/*/*.png"):
        Image.open(path).convert("L").save(path)
    return [
        [],
        [f"data.path={root / 'a'}", "data.split_seed=3"],
        [f"data.path={root / 'b'}", "data.size=12"],
    ]


def test_runs_of_the_first_release_find_the_same_data(tmp_path, write_classes):
    found = [load(*case)[0] for case in released_cases(tmp_path, write_classes)]
    assert [(d.fingerprint, d.preprocessing.mean, d.preprocessing.std) for d in found] == [
        ("0feeed3480a30504", [0.2852], [0.3534]),
        ("28097da7a4763d84", [0.4359, 0.3897, 0.3837], [0.2158, 0.2115, 0.2114]),
        ("0b85b746c76a5e8e", [0.4038], [0.0771]),
    ]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_equals_its_folder(tmp_path, clean, kind, wrapped):
    folder, expected = clean
    where = (folder.parent, folder.name) if wrapped else (folder,)
    assert fingerprint(shutil.make_archive(tmp_path / "a", kind, *where)) == expected


def test_archives_are_refused_if_large_or_cut_short(tmp_path, clean, monkeypatch):
    path = Path(shutil.make_archive(tmp_path / "a", "gztar", clean[0]))
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(UserError, match="cannot unpack"):
        fingerprint(path)
    monkeypatch.setattr(archives, "MOST_BYTES", 1000)
    with pytest.raises(UserError, match="over an archive's limit"):
        fingerprint(path)


@settings(max_examples=6)
@given(strategies.randoms(use_true_random=True), strategies.integers())
def test_a_messy_copy_equals_the_clean_one(tmp_path_factory, clean, random, seed):
    random.seed(seed)
    messy, rows = Path(tempfile.mkdtemp("é, [=]", dir=tmp_path_factory.getbasetemp())), []
    for path in sorted(clean[0].glob("*/*")):
        label, name = path.parent.name, path.stem + random.choice([".PNG", " é.bmp", ".Tiff"])
        (messy / label).mkdir(exist_ok=True)
        Image.open(path).convert(random.choice(["RGB", "RGBA"])).save(messy / label / name)
        (messy / label / random.choice([f"._{name}", "Thumbs.db"])).write_text("?")
        rows.append([random.choice(["", "./"]) + label + random.choice("/\\") + name, f"{label} "])
    random.shuffle(rows)
    top = random.choice([[], [["My photos"], [], ["File Name", "CLASS"]]])
    with (messy / "all.CSV").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=random.choice(",;\t")).writerows([*top, *rows, ["", ""]])
    assert fingerprint(messy) == fingerprint(messy / "all.CSV") == clean[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,kind\nred/000.png,a", "data.label_column"),
        ("path,label,split\nred/000.png,a,dev", "line 2: the split must be"),
        ("path,label\nred/000.png,a\nred/000.png,b", "line 3 lists 'red/000.png' again"),
        ("path,label\nred/000.png,a\nlost.png,b", "missing.*lost.png"),
        ("path,label,split\nred/000.png,a,train\nred/001.png,b,Test", "train lacks: 'b'"),
    ],
)
def test_bad_tables_are_explained(root, text, message):
    (root / "a.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        fingerprint(root / "a.csv")


def test_arrays_in_any_layout_equal_the_folder(tmp_path, clean):
    pixels = np.stack([Image.open(path) for path in sorted(clean[0].glob("*/*"))])
    labels, names = np.arange(3).repeat(20), np.array(["blue", "green", "red"])
    np.savez(tmp_path / "a.npz", images=pixels, labels=names[labels])
    planes = pixels.transpose(0, 3, 1, 2) / 255
    np.savez(tmp_path / "b.npz", X_train=planes, y_train=np.eye(3)[labels], classes=names)
    assert fingerprint(tmp_path / "a.npz") == fingerprint(tmp_path / "b.npz") == clean[1]
    np.savez(tmp_path / "c.npz", x=planes - 0.5, y=labels)
    with pytest.raises(UserError, match=r"run from -0\.5"):
        fingerprint(tmp_path / "c.npz")


def test_hugging_face_data_equals_the_folder(tmp_path, clean):
    import datasets

    images = [{"bytes": p.read_bytes(), "path": p.name} for p in sorted(clean[0].glob("*/*"))]
    label = datasets.ClassLabel(names=["blue", "green", "red"])
    features = datasets.Features(img=datasets.Image(), kind=label)
    folder = tmp_path / "repository"
    folder.mkdir()
    for split, labels in (("train", np.arange(3).repeat(20)), ("test", [-1] * 60)):
        rows = datasets.Dataset.from_dict({"img": images, "kind": labels}, features)
        rows.to_parquet(folder / f"{split}-00000-of-00001.parquet")
    by_name, notes = load("data=folder", f"data.hub={folder}")
    assert by_name.fingerprint == fingerprint(folder.rename(tmp_path / "é [1]")) == clean[1]
    assert notes[0].startswith("60 images left out for having no class")


def test_imagenet_is_cut_down_by_a_class_list(tmp_path, write_classes):
    ids, path = ("n01440764", "n01443537", "n01484850"), tmp_path / "imagenet"
    write_classes(path / "train", ids)
    write_classes(path / "val", ids, count=2, seed=1)
    shutil.copytree(path / "val" / ids[0], path / "test")
    (tmp_path / "two.txt").write_text(f"{ids[2]} great white shark\n\n{ids[0]}\n")
    dataset, notes = load(f"data.path={path}", f"data.classes={tmp_path / 'two.txt'}")
    assert dataset.classes == ids[::2]
    assert dataset.summary()["class_counts"] == {"train": [17] * 2, "val": [3] * 2, "test": [2] * 2}
    assert "'test/' has no class folders, so it is not used" in notes


def test_groups_stay_together_across_classes(root, tmp_path):
    dataset, _ = load(f"data.path={root}", r"data.group=(\d)\.png")
    assert len({(row["name"][-5], row["split"]) for row in table(dataset, tmp_path)}) == 10
    assert all(min(counts) > 0 for counts in dataset.summary()["class_counts"].values())
    for pattern, message in (("patient", "matches no name"), (r"^\d\d", "too few groups")):
        with pytest.raises(UserError, match=message):
            fingerprint(root, f"data.group={pattern}")


def test_skipped_images_are_recorded(root, tmp_path, clean):
    (root / "red/bad.jpg").write_text("?")
    dataset, notes = load(f"data.path={root}", "data.skip_unreadable=true")
    assert dataset.fingerprint == clean[1]
    assert notes[0].startswith("1 image skipped")
    assert [r["name"] for r in table(dataset, tmp_path) if r["left out"]] == ["red/bad.jpg"]


def test_only_changed_files_are_decoded_again(root, monkeypatch):
    first, _ = load(f"data.path={root}")
    assert Dataset.open(first.folder) == pickle.loads(pickle.dumps(first)) == first
    assert first.original_size == "16x16"
    with monkeypatch.context() as patch:
        patch.setattr(sources, "decode", None)
        assert fingerprint(root, "data.size=16", "data.split_seed=1") != first.fingerprint
    monkeypatch.setattr(cache, "KEPT_DAYS", -1)
    Image.fromarray(random_images(20, 30, 3)).save(root / "red/000.png")
    assert load(f"data.path={root}")[0].original_size == "mostly 16x16"
    assert not first.folder.exists()


def test_workers_decode_the_same_pixels(root, clean, monkeypatch):
    monkeypatch.setattr(decoding, "_SECONDS_WORTH_WORKERS", 0)
    dataset, _ = load(f"data.path={root}")
    assert dataset.fingerprint == clean[1]
    assert sum(len(pixels_of(dataset, name)) for name in SPLITS) == 60
