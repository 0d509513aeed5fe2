"""Deep, odd and slightly damaged pictures come out as their ordinary copies do."""

import io
import json
import re
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
import timm
import torch
from data_helpers import (
    pixels_by_name,
    put,
    read,
    refusal,
    same_scenes_in_every_test,  # noqa: F401
    scene,
)
from helpers import PROJECT
from hypothesis import given, strategies
from PIL import Image, ImageOps
from safetensors.torch import save

import nas
import nas.timm
from nas.data.augmentation import Augmentation
from nas.data.batches import Normalize
from nas.data.pictures import read_picture
from nas.data.window import extent_of, fit_window
from nas.exports.folder import add_formats, write_plain
from nas.run.preview import write_preview
from search_spaces import reference

NAMES = [f"{'ab'[n % 2]}/{n}" for n in range(24)]


def png(path, values):
    path.with_suffix(".png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def tiff(**options):
    return lambda path, values: tifffile.imwrite(path.with_suffix(".tif"), values, **options)


def planar(path, values):
    tiff(photometric="rgb", planarconfig="separate")(path, np.moveaxis(values, -1, 0))


def write_set(root, write, pictures):
    for name, values in zip(NAMES, pictures, strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(root / name, values)
    return root


def in_order(dataset):
    pixels = {name.rpartition(".")[0]: own for name, own in pixels_by_name(dataset).items()}
    return np.stack([pixels[name] for name in NAMES]).astype(int)


@pytest.mark.parametrize(
    ("bands", "deepen", "write"),
    [
        (1, lambda v: v.astype("u2") * 16, png),
        (3, lambda v: v.astype("u2") * 16, png),
        (3, lambda v: v.astype("u2") * 257, tiff(photometric="rgb", compression="lzw")),
        (3, lambda v: v.astype("u2") * 4, planar),
        (1, lambda v: v.astype(">u2") * 2 + 30_000, tiff(byteorder=">")),
        (1, lambda v: v.astype("i2") * 8 - 1000, tiff()),
        (1, lambda v: v.astype("i4") * 10**5, tiff()),
        (1, lambda v: ~(v.astype("u2") * 257), tiff(photometric="miniswhite")),
        (1, lambda v: v.astype("f4") / 900 - 273, tiff()),
        (3, lambda v: v.astype("f4") / 255, tiff(photometric="rgb")),
        (6, lambda v: v.astype("u2") * 30, tiff(photometric="minisblack", planarconfig="contig")),
        (4, lambda v: v, tiff(photometric="rgb", extrasamples=["unspecified"])),
    ],
)
def test_deep_pictures_keep_their_contrast_despite_stray_pixels(tmp_path, bands, deepen, write):
    plain = np.stack([np.dstack([scene(), scene()])[..., :bands] for _ in NAMES])
    deep = deepen(plain)
    if deep.dtype != np.uint8:
        is_float = deep.dtype.kind == "f"
        deep[0, 0, 0] = 1e30 if is_float else np.iinfo(deep.dtype).max
        deep[1, 0, 0] = np.nan if is_float else np.iinfo(deep.dtype).min
    found = in_order(read(write_set(tmp_path, write, deep.squeeze())))[2:]
    assert found.shape == plain[2:].shape
    slope, offset = np.polyfit(plain[2:].ravel(), found.ravel(), 1)
    assert 0.9 < slope < 1.25
    assert np.abs(slope * plain[2:] + offset - found).max() < 2


def test_the_test_split_does_not_choose_the_window(tmp_path):
    train = np.stack([scene() for _ in NAMES]).astype("i2") - 500
    windows = []
    for factor in (1, 50):
        test = np.stack([scene() for _ in NAMES]).astype("i2") * factor
        labels = np.arange(24) % 2
        np.savez(tmp_path / f"{factor}.npz", x=train, y=labels, x_test=test, y_test=labels)
        windows.append(read(tmp_path / f"{factor}.npz").preprocessing.window)
    assert windows == [[train.min(), train.max()]] * 2


@given(
    strategies.floats(-1e4, 1e4),
    strategies.floats(1e-2, 1e4),
    strategies.floats(3, 1e6),
    strategies.integers(0, 100),
)
def test_one_wild_picture_and_a_hot_pixel_in_all_leave_the_window_alone(offset, width, wild, seed):
    values = offset + width * np.random.default_rng(seed).random((30, 20, 20, 1))
    values[0] += wild * width
    values[:, 3, 3] = offset + wild * width
    low, high = fit_window([extent_of(picture) for picture in values])
    assert low <= offset + 0.01 * width and offset + 0.99 * width <= high <= low + 2.1 * width


def test_one_deep_picture_among_ordinary_ones_matches_them(tmp_path):
    plain = np.stack([scene()[..., 0] // 4 + 150 for _ in NAMES])
    pictures = [*plain[:-1], plain[-1].astype("u2") * 257]
    assert (in_order(read(write_set(tmp_path, png, pictures)))[..., 0] == plain).all()


@pytest.mark.parametrize("bands", [2, 4, 13])
@pytest.mark.parametrize("channels_first", [False, True])
def test_arrays_keep_their_bands(tmp_path, bands, channels_first):
    images = np.stack([np.dstack([scene() for _ in range(5)])[..., :bands] for _ in NAMES])
    stored = images.transpose(0, 3, 1, 2) if channels_first else images
    np.savez(tmp_path / "a.npz", images=stored, labels=np.arange(24) % 2)
    dataset = read(tmp_path / "a.npz")
    assert (dataset.split("train").pixels == images).all()
    write_preview(tmp_path / "preview.png", dataset, Augmentation(flip=True, shift=0.1))
    assert Image.open(tmp_path / "preview.png").width > 100
    smaller = read(tmp_path / "a.npz", "data.size=12").split("train").pixels
    last = Image.fromarray(images[0, ..., -1]).resize((12, 12), Image.Resampling.BILINEAR)
    assert (smaller[0, ..., -1] == last).all()


def test_transparency_in_deep_pictures_is_grey(tmp_path):
    pictures = [np.dstack([scene(), np.full((24, 24), 255)]).astype("u2") * 257 for _ in NAMES]
    pictures[0][:5, :, 3] = 0
    found = in_order(read(write_set(tmp_path, png, pictures)))
    assert (found[0, :5] == 128).all() and (found[0, 5:] == pictures[0][5:, :, :3] >> 8).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_as_pillow_does(tmp_path, orientation):
    grey, exif = scene()[:16, :, 0], Image.Exif()
    exif[0x0112] = orientation
    put(tmp_path / "8.png", grey, exif=exif)
    put(tmp_path / "16.png", grey.astype("u2"), exif=exif)
    turned = [(0x0112, "H", 1, orientation)]
    tiff(photometric="rgb", extratags=turned)(tmp_path / "rgb", np.dstack([grey.astype("u2")] * 3))
    tiff(extratags=turned)(tmp_path / "grey", grey.astype("u2"))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "8.png")))
    for name in ("8.png", "16.png", "rgb.tif", "grey.tif"):
        assert np.array_equal(np.atleast_3d(read_picture(tmp_path / name))[..., 0], expected), name


def test_damaged_metadata_does_not_stop_a_picture(tmp_path):
    pixels = scene()[:16]
    put(tmp_path / "junk.png", pixels, exif=b"Exif\0\0not a directory")
    assert np.array_equal(read_picture(tmp_path / "junk.png"), pixels)
    # Orientation 6, and a resolution that is text where it should be a fraction.
    tags = bytes.fromhex("0200 1201 0300 01000000 06000000 1b01 0200 02000000 39000000 00000000")
    put(tmp_path / "odd.jpg", pixels, exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    upright = np.rot90(np.asarray(Image.open(tmp_path / "odd.jpg")), -1)
    assert np.array_equal(read_picture(tmp_path / "odd.jpg"), upright)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_last_marker_but_no_pixels(progressive):
    Image.fromarray(scene(64)).save(file := io.BytesIO(), "JPEG", progressive=progressive)
    whole = file.getvalue()
    assert np.array_equal(read_picture(io.BytesIO(whole[:-2])), Image.open(file))
    with pytest.raises((ValueError, OSError)):
        read_picture(io.BytesIO(whole[:-60]))


def test_an_iphones_format_is_read_upright(tmp_path):
    content = (PROJECT / "tests/stored/turned.heic").read_bytes()
    pixels = np.asarray(read_picture(io.BytesIO(content))).astype(int)
    assert pixels.shape == (64, 96, 3)
    assert np.abs(pixels[[10, 50], [10, 80]] - [(220, 30, 30), (30, 30, 220)]).max() < 10
    write_set(tmp_path, png, [scene() for _ in NAMES])
    (tmp_path / "a/IMG_1.HEIC").write_bytes(content)
    assert pixels_by_name(read(tmp_path))["a/IMG_1.HEIC"][2, 2, 0] > 200
    (tmp_path / "a/IMG_1.HEIC").write_bytes(content[:-40])
    assert "IMG_1.HEIC" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("bands", "write"),
    [(1, tiff()), (3, png), (5, tiff(photometric="minisblack", planarconfig="contig"))],
)
def test_every_way_to_use_an_export_prepares_deep_pictures_as_training_did(tmp_path, bands, write):
    deep = [np.dstack([scene(), scene()])[..., :bands].astype("u2") * 3 + 9000 for _ in NAMES]
    dataset = read(write_set(tmp_path / "set", write, map(np.squeeze, deep)), "data.size=16")
    [path] = (tmp_path / "set").glob("a/0.*")
    pixels = pixels_by_name(dataset)[f"a/{path.name}"]
    trained_on = Normalize(dataset.preprocessing)(torch.from_numpy(pixels))

    tree = reference("inception_v1", size=16, channels=bands, classes=2, width=0.02)
    about = {"classes": dataset.classes, "preprocessing": dataset.preprocessing.to_dict()}
    about |= dict.fromkeys(
        ("val_accuracy", "test_accuracy", "flops", "params", "images", "seed"), 1
    )
    write_plain(export := tmp_path / "export", tree, save(nas.build(tree).state_dict()), about)
    add_formats(export)
    model = nas.load(export)
    assert model.preprocess(path).equal(trained_on)
    assert model.preprocess(deep[0]).equal(trained_on)
    if bands <= 3:
        loaded = Image.open(path)
        loaded.load()
        assert model.preprocess(Image.open(path)).equal(trained_on)
        assert model.preprocess(loaded).equal(trained_on)

    theirs = timm.create_model(f"local-dir:{export}")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=theirs))
    torch.testing.assert_close(transform(model.to_image(path)), trained_on)

    program = re.search(r"```python\n(.*?)```", (export / "README.md").read_text(), re.S)[1]
    program = program.replace('"picture.jpg"', repr(str(path))) + "print(pixels.tolist())"
    shown = subprocess.check_output([sys.executable, "-I", "-c", program], cwd=export, text=True)
    assert json.loads(shown.splitlines()[-1]) == pixels.tolist()
