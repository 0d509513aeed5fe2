import csv
import pickle
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import settings_for
from hypothesis import given, settings, strategies
from PIL import Image
from test_data import load, pixels_of, random_images

from nas.data import archives, cache, decoding, sources
from nas.data.dataset import SPLITS, Dataset
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.exports.folder import Classifier
from search_spaces import reference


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


def test_the_bundled_images_can_be_split_as_they_were_released():
    found, _ = load_dataset(settings_for("data.near_copies=false").data, 64)
    scale = found.preprocessing
    assert (found.fingerprint, scale.mean, scale.std) == ("0feeed3480a30504", [0.2852], [0.3534])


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
        ("path,label\nred/000.png,a\nred/001.png,#N/A", "line 3: is '#N/A' a class, or a missing"),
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


def test_hugging_face_data_equals_the_folder(tmp_path, clean, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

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
    assert dataset.classes == (ids[2], ids[0])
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


def test_a_group_column_keeps_patients_apart_even_across_given_splits(root, tmp_path):
    rows = [("path", "label", "split", "group")]
    for path in sorted(root.glob("*/*")):
        number = int(path.stem)
        split = "test" if number > 16 else "train"  # patient 8 has images 16 and 17
        rows.append((path.relative_to(root), path.parent.name, split, number // 2))
    with (root / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    dataset, notes = load(f"data.path={root / 'a.csv'}")
    used = [row for row in table(dataset, tmp_path) if row["split"]]
    assert len({(int(row["name"][-7:-4]) // 2, row["split"]) for row in used}) == 10
    assert len(set(dataset.test_groups())) == 2
    assert "3 images removed, each of a group that is in another split" in notes


def test_lookalike_classes_and_disputed_images_get_a_note(tmp_path, write_classes):
    root = write_classes(tmp_path / "images", ("cat", "Cat ", "dog"))
    shutil.copy(root / "cat/000.png", root / "dog/twin.png")
    notes = "\n".join(load(f"data.path={root}")[1])
    assert "spelled almost alike: 'Cat ', 'cat'" in notes
    assert "2 images identical to one of another class: 'cat/000.png', 'dog/twin.png'" in notes


def test_the_limits_on_disk_space_and_pixels_are_named(root, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_SPARE_BYTES", 10**18)
        with pytest.raises(UserError, match=r"decoding 60 images .* is free; .*data.cache=DIR"):
            fingerprint(root)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    Image.new("RGB", (50, 50)).save(root / "red/huge.png")
    with pytest.raises(UserError, match=r"red/huge.png \(over 2,000 pixels"):
        fingerprint(root)


def test_runs_that_start_together_share_one_copy(root, clean):
    with ThreadPoolExecutor(3) as threads:
        data = settings_for(f"data.path={root}").data
        found = set(threads.map(lambda _: sources.load_dataset(data, 64)[0].folder, range(3)))
    assert Dataset.open(*found).fingerprint == clean[1]


@pytest.mark.parametrize("names", [("train", "test1"), ("seg_train", "seg_test", "seg_pred")])
def test_split_folders_never_become_classes(tmp_path, write_classes, names):
    with pytest.raises(UserError, match="look like splits, not classes"):
        fingerprint(write_classes(tmp_path, names))


def test_oversampling_by_copies_changes_nothing(root, clean):
    for path in list(root.glob("red/*")):
        for copy in range(4):
            shutil.copy(path, path.with_stem(f"{path.stem}_copy{copy}"))
    dataset, notes = load(f"data.path={root}")
    assert dataset.fingerprint == clean[1]
    assert notes[0].startswith("80 images removed, each a copy")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_a_12_bit_cameras_pictures_keep_their_levels(tmp_path, clean, suffix):
    for path in clean[0].glob("*/*"):
        grey = np.asarray(Image.open(path))[..., 0].astype(np.uint16)
        for name, pixels in (("8", grey.astype(np.uint8)), ("12", grey * 16)):
            (folder := tmp_path / name / path.parent.name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{path.stem}{suffix}")
    dataset, _ = load(f"data.path={tmp_path / '12'}")
    assert (dataset.fingerprint, dataset.preprocessing.bits) == (fingerprint(tmp_path / "8"), 12)
    model = Classifier(
        reference("inception_v1", size=16, channels=1, width=0.02), [], dataset.preprocessing
    )
    deep, plain = (Image.open(tmp_path / name / f"red/000{suffix}") for name in ("12", "8"))
    assert model.preprocess(deep).equal(model.preprocess(plain))


def test_folders_inside_the_classes_can_be_the_groups(root, tmp_path):
    for path in list(root.glob("*/*")):
        (path.parent / path.stem[-1]).mkdir(exist_ok=True)
        path.rename(path.parent / path.stem[-1] / path.name)
    (root / "red/scan.jp2").write_text("?")
    with pytest.raises(UserError, match=r"data\.level=1 gives 3"):
        fingerprint(root)
    dataset, notes = load(f"data.path={root}", "data.group=/(.+)/")
    used = [row for row in table(dataset, tmp_path) if row["split"]]
    assert len({(row["name"].split("/")[1], row["split"]) for row in used}) == 10
    assert fingerprint(root, "data.level=1") == dataset.fingerprint
    assert notes[0] == "other files in the class folders are not used: 'red/scan.jp2'"
