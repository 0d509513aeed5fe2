import pickle
import shutil
import struct
from urllib.error import URLError

import numpy as np
import pytest
from helpers import settings_for
from PIL import Image
from torchvision import datasets

from nas.data import fashion_subset
from nas.data.dataset import SPLITS
from nas.data.preprocessing import to_pixels
from nas.data.sources import load_dataset
from nas.errors import UserError


def load(*arguments):
    return load_dataset(settings_for(*arguments).data, largest=64)


def pixels_of(dataset, split):
    images = dataset.split(split)
    return images.pixels[images.rows]


def pictures(dataset, split):
    return {pixels.tobytes() for pixels in pixels_of(dataset, split)}


def test_the_bundled_subset_is_small_balanced_and_disjoint():
    assert sum(path.stat().st_size for path in fashion_subset.FOLDER.iterdir()) <= 6_000_000
    dataset, _ = load()
    whole, _ = load("data.near_copies=false")
    counts = [np.bincount(whole.split(name).labels).tolist() for name in SPLITS]
    assert counts == [[1105] * 10, [195] * 10, [250] * 10]
    assert len(set.union(*(pictures(whole, name) for name in SPLITS))) == 15_500
    assert pictures(dataset, "test") == pictures(whole, "test")
    assert 0 < len(pictures(whole, "train") - pictures(dataset, "train")) < 20


def test_the_search_seed_leaves_the_split_alone(tmp_path, write_classes):
    path = f"data.path={write_classes(tmp_path)}"
    assert load(path)[0].fingerprint == load(path, "seed=5")[0].fingerprint
    assert load(path)[0].fingerprint != load(path, "data.split_seed=5")[0].fingerprint


def test_labels_follow_folder_names_in_every_split(tmp_path, write_classes):
    write_classes(tmp_path / "Train")
    write_classes(tmp_path / "TEST", count=4, seed=1)
    shutil.rmtree(tmp_path / "TEST" / "blue")
    dataset, _ = load(f"data.path={tmp_path}")
    assert dataset.classes == ("blue", "green", "red")
    assert [len(dataset.split(name).labels) for name in SPLITS] == [51, 9, 8]
    for pixels, rows, labels in map(dataset.split, SPLITS):
        assert (2 - pixels[rows].mean((1, 2)).argmax(1) == labels).all()


def test_a_class_may_be_called_train(tmp_path, write_classes):
    dataset, _ = load(f"data.path={write_classes(tmp_path, ('bus', 'car', 'train'))}")
    assert dataset.classes == ("bus", "car", "train")


def test_drawings_on_a_transparent_ground_stay_visible():
    drawing = Image.new("RGBA", (8, 8))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    drawing.putpixel((1, 0), (255, 255, 255, 255))
    assert to_pixels(drawing, 8, 1)[0, :3, 0].tolist() == [0, 255, 128]


def test_a_lone_val_folder_becomes_the_test_split(tmp_path, write_classes):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "valid", count=5, seed=1)
    dataset, notes = load(f"data.path={tmp_path}")
    assert len(dataset.split("test").labels) == 15
    assert "val folder is the test split" in notes[0]


def test_clutter_changes_nothing(tmp_path, write_classes):
    clean, messy = write_classes(tmp_path / "a"), write_classes(tmp_path / "é, [b]=2024")
    for name in (".DS_Store", "red/._000.png", "red/Thumbs.db", "__MACOSX/x.png", ".git/x.png"):
        (messy / name).parent.mkdir(exist_ok=True)
        (messy / name).write_text("not an image")
    Image.open(clean / "red/003.png").save(messy / "red/003.BMP")
    (messy / "red/003.png").unlink()
    assert load(f"data.path={messy}")[0].fingerprint == load(f"data.path={clean}")[0].fingerprint


def test_no_image_is_on_two_sides(tmp_path, write_classes):
    write_classes(tmp_path / "train")
    shutil.copytree(tmp_path / "train", tmp_path / "test", ignore=shutil.ignore_patterns("01*"))
    dataset, notes = load(f"data.path={tmp_path}")
    assert notes[0] == "30 images removed, each identical to one in another split"
    assert not pictures(dataset, "test") & (pictures(dataset, "train") | pictures(dataset, "val"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "red/bad.jpg").write_text("?"), "cannot be read.*bad.jpg"),
        (lambda root: (root / "empty").mkdir(), "hold no images: 'empty'"),
        (lambda root: shutil.rmtree(root / "red"), "two or more classes; it has only 'green'"),
        (lambda root: [p.unlink() for p in root.glob("red/00[2-9]*")], "too few.*'red'"),
        (lambda root: (root / "train/cat").mkdir(parents=True), "hold no images: 'train'"),
        (lambda root: (root / "red/up").symlink_to(root), "up links to a folder that contains"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_bad_folders_are_named(tmp_path, write_classes, damage, message):
    root = write_classes(tmp_path / "images", ("red", "green"), count=10)
    damage(root)
    with pytest.raises(UserError, match=message):
        load(f"data.path={root}")


def test_pictures_are_upright_and_16_bits_are_scaled(tmp_path):
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for name in ("turned.png", "deep.png"):
        assert (to_pixels(Image.open(tmp_path / name), 8, 1)[..., 0] == pixels).all()


def random_images(count, *shape):
    return np.random.default_rng(count).integers(256, size=(count, *shape), dtype=np.uint8)


def test_fashion_mnist_as_downloaded(tmp_path):
    raw = tmp_path / "downloads/FashionMNIST/raw"
    raw.mkdir(parents=True)
    for prefix, count in (("train", 100), ("t10k", 20)):
        pixels, labels = random_images(count, 28, 28), bytes(i % 10 for i in range(count))
        header = struct.pack(">4i", 2051, count, 28, 28)
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels)
    dataset, _ = load("data=fashion_mnist", f"data.cache={tmp_path}")
    assert dataset.classes == fashion_subset.CLASSES
    assert (pixels_of(dataset, "test")[..., 0] == pixels).all()
    bigger, _ = load("data=fashion_mnist", f"data.cache={tmp_path}", "data.size=40")
    assert pixels_of(bigger, "test").shape == (20, 40, 40, 1)


@pytest.mark.parametrize(
    ("name", "source", "key"),
    [("cifar10", datasets.CIFAR10, "labels"), ("cifar100", datasets.CIFAR100, "fine_labels")],
)
def test_cifar_as_downloaded(tmp_path, monkeypatch, name, source, key):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda path, _: True)  # the checksums
    folder = tmp_path / "downloads" / source.base_folder
    folder.mkdir(parents=True)
    for count, (file, _) in enumerate(source.train_list + source.test_list, start=30):
        planes = random_images(count, 3, 32, 32)
        batch = {"data": planes.reshape(count, -1), key: [i % 3 for i in range(count)]}
        (folder / file).write_bytes(pickle.dumps(batch))
    (folder / source.meta["filename"]).write_bytes(pickle.dumps({source.meta["key"]: list("xyz")}))
    dataset, _ = load(f"data={name}", f"data.cache={tmp_path}")
    assert dataset.classes == ("x", "y", "z")
    assert (pixels_of(dataset, "test") == planes.transpose(0, 2, 3, 1)).all()


def test_a_failed_download_is_one_line(tmp_path, monkeypatch):
    def offline(_):
        raise URLError("no network")

    monkeypatch.setattr(datasets.CIFAR10, "download", offline)
    with pytest.raises(UserError, match=r"cannot download cifar10 .*no network"):
        load("data=cifar10", f"data.cache={tmp_path}")
