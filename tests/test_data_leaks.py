"""Near-copies stay in one split, and lookalikes are not taken for them."""

import io

import numpy as np
import pytest
from data_helpers import (
    advice,
    folders,
    put,
    read,
    refusal,
    rows_of,
    same_scenes_in_every_test,  # noqa: F401
    scene,
    splits_of_each,
)
from helpers import settings_for
from hypothesis import given, strategies
from PIL import Image, ImageEnhance
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_sample_image

from nas.data import copies
from nas.data.copies import find_near_copies
from nas.data.groups import joined, named_after
from nas.data.recorded import load_for_run


def noisy(pixels, deviation, seed):
    noise = np.random.default_rng(seed).normal(0, deviation, pixels.shape)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def firsts(pixels, labels):
    return find_near_copies(np.stack(pixels), np.arange(len(pixels)), np.array(labels)).firsts


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file)


def test_frames_of_a_clip_stay_in_one_split(tmp_path):
    for clip in range(30):
        still = scene()
        for frame in range(4):
            number = (4 * clip + frame) * 37 % 120  # names that tell nothing
            put(tmp_path / "ab"[clip % 2] / f"{number}.png", noisy(still, 2, number))
    clip_of = lambda name: int(name[2:-4]) * 13 % 120 // 4  # noqa: E731
    dataset = read(tmp_path)
    assert splits_of_each(dataset, clip_of) == 1
    assert dataset.summary()["class_counts"]["test"] == [8, 8]
    assert len(set(dataset.test_groups())) == 4
    assert len({row["group"] for row in rows_of(dataset).values()}) == 30
    assert splits_of_each(read(tmp_path, "data.near_copies=false"), clip_of) > 1


@pytest.mark.parametrize(("clips", "frames"), [(6, 300), (700, 3)])
def test_clips_of_any_length_are_found_whole(clips, frames):
    stills = np.stack([scene(16) for _ in range(clips)]).repeat(frames, axis=0)
    clip = np.arange(len(stills)) // frames
    assert (firsts(noisy(stills, 3, 0), clip % 2) == clip * frames).all()


@pytest.mark.parametrize(
    "change",
    [
        as_jpeg,
        lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
        lambda image: ImageEnhance.Brightness(image).enhance(0.7),
        lambda image: image.convert("L").convert("RGB"),
        lambda image: image.resize((40, 40)),
        lambda image: image.crop((1, 1, 80, 80)),
    ],
)
def test_changed_copies_of_photographs_are_found(change):
    photograph = Image.fromarray(load_sample_image("china.jpg"))
    boxes = [(x, y, x + 80, y + 80) for x in range(0, 320, 80) for y in range(180, 420, 80)]
    tiles = [photograph.crop(box) for box in boxes]
    pixels = [np.asarray(image.resize((32, 32))) for image in (*tiles, *map(change, tiles))]
    assert firsts(pixels, [0, 1] * 12).tolist() == [*range(12)] * 2


@pytest.mark.parametrize("kinds", [1, 3])
def test_parts_that_differ_only_in_a_small_defect_are_not_copies(kinds):
    parts, generator, pixels = [scene(32) for _ in range(kinds)], np.random.default_rng(0), []
    for number in range(120):
        pixels.append(noisy(parts[number % kinds], 2, number))
        if number % 2:
            down, across = generator.integers(31, size=2)
            pixels[-1][down : down + 2, across : across + 2] //= 2
    found = firsts(pixels, np.arange(120) % 2)
    assert (found % 2 == np.arange(120) % 2).all()
    assert len(set(found[1::2])) >= 56


def test_even_pictures_and_a_class_of_one_scene_are_not_groups():
    even = [np.full((16, 16, 3), level, np.uint8) for level in range(0, 250, 10)]
    assert len(set(firsts(even, np.arange(25) % 2))) == 25
    one_scene = noisy(np.stack([scene(16)] * 20), 2, 0)
    pixels = np.concatenate([one_scene, [scene(16) for _ in range(20)]])
    found = find_near_copies(pixels, np.arange(40), np.arange(40) // 20)
    assert len(set(found.firsts)) == 40 and found.uniform_classes == [0]


def test_near_copies_of_given_test_images_leave_train(tmp_path):
    folders(tmp_path, "train/a", "train/b", "test/a", "test/b")
    put(tmp_path / "train/b/x.jpg", np.asarray(Image.open(tmp_path / "test/b/3.png"))[:, ::-1])
    rows = rows_of(read(tmp_path))
    assert {name: row["left out"] for name, row in rows.items() if row["left out"]} == {
        "train/b/x.jpg": "a near-copy of one in another split"
    }


def test_a_run_keeps_its_splits_where_other_near_copies_are_found(tmp_path, monkeypatch):
    root = folders(tmp_path / "set", "a", "b")
    for path in list(root.glob("*/*")):
        put(path.with_stem(f"9{path.stem}"), noisy(np.asarray(Image.open(path)), 2, 0))
    first = read(root)
    first.write_splits(tmp_path / "run/splits.csv")
    stored = vars(settings_for(f"data.path={root}").data) | {"fingerprint": first.fingerprint}
    monkeypatch.setattr(copies, "FARTHEST", 0)

    def again(*options):
        data = settings_for(f"data.path={root}", f"data.cache={tmp_path / 'new'}", *options).data
        return load_for_run(data, 64, tmp_path / "run", stored)[0]

    assert read(root, f"data.cache={tmp_path / 'new'}").fingerprint != first.fingerprint
    assert again().summary() == first.summary()
    assert (again().test_groups() == first.test_groups()).all()
    assert again("data.split_seed=1").fingerprint != first.fingerprint


def test_too_few_scenes_are_refused(tmp_path):
    for clip in range(4):
        still = scene()
        for frame in range(5):
            put(tmp_path / "ab"[clip % 2] / f"{clip}{frame}.png", noisy(still, 2, frame))
    assert read(tmp_path, advice(refusal(tmp_path))[-1]).summary()["train"] == 12


def test_copies_that_are_named_after_their_original():
    names = ["a/p1.jpg", "a/p1_rot30.jpg", "a/aug_p1.png", "b/p1_x.jpg", "a/p10.jpg", "a/p1_2.jpg"]
    names += ["a/img.jpg", "a/img_b.jpg", "a/p7_jpg.rf.3f.jpg", "a/p7_jpg.rf.c0.jpg"]
    assert named_after(names).tolist() == [0, 0, 0, 3, 4, 5, 6, 7, 8, 8]


@given(strategies.integers(1, 40), strategies.integers(0, 10**6))
def test_joined_groups_are_connected_components(count, seed):
    generator, rows = np.random.default_rng(seed), np.arange(count)
    links = np.where(generator.random((2, count)) < 0.3, generator.choice(rows, (2, count)), rows)
    graph = coo_matrix((np.ones(2 * count), (np.tile(rows, 2), links.ravel())), (count, count))
    component = connected_components(graph, directed=False)[1]
    assert (joined(*links) == (component[:, None] == component).argmax(1)).all()
