import numpy as np
import pytest
import torch
from helpers import noise
from hypothesis import given, settings, strategies
from PIL import Image
from scipy import ndimage

from nas.data import batches
from nas.data.augmentation import Augmentation
from nas.data.batches import Feed
from nas.data.transforms import DRAWS, augment, box_shapes

EVERYTHING = Augmentation(flip=True, shift=0.2, crop=0.5, vflip=True, rotate=20, jitter=0.2)


def take(feed, steps):
    taken = []
    for step in steps:
        feed.load(step)
        taken.append(feed.batch(torch.tensor([step])))
    return [torch.cat(part) for part in zip(*taken, strict=True)]


@pytest.mark.parametrize("count", [3, 10, 33])
def test_each_epoch_shows_each_image_of_the_split_once_with_its_label(count):
    split = noise(8, 3, count=count)
    own = {split.pixels[row].numpy().tobytes(): index for index, row in enumerate(split.rows)}
    images, labels = take(Feed(split, Augmentation(), 16, seed=0), range(70))
    seen = np.array(
        [own[image.movedim(0, -1).round().byte().numpy().tobytes()] for image in images]
    )
    assert (seen % 2 == labels.numpy()).all()
    epochs = seen[: len(seen) // count * count].reshape(-1, count)
    assert (np.sort(epochs) == np.arange(count)).all()
    assert len({tuple(epoch) for epoch in epochs}) > 1


@settings(max_examples=10)
@given(strategies.integers(1, 5), strategies.integers(0, 9))
def test_streaming_gives_the_same_batches_from_any_step(steps_per_load, first):
    expected = take(Feed(noise(8, 3), EVERYTHING, 4, seed=1), range(first, 14))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "_MOST_STEPS_PER_LOAD", steps_per_load)
        found = take(Feed(noise(8, 3, streams=True), EVERYTHING, 4, seed=1), range(first, 14))
    torch.testing.assert_close(found, expected)


def test_processes_share_out_each_batch():
    light = Augmentation(flip=True, shift=0.2)
    whole, _ = take(Feed(noise(8, 1), light, 8, seed=0), range(3))
    for rank in range(2):
        own, _ = take(Feed(noise(8, 1), light, 8, 0, slice(rank, None, 2)), range(3))
        torch.testing.assert_close(own, whole[rank::2])


@pytest.mark.parametrize("channels", [1, 3])
def test_mirroring_and_shifting_equal_numpys(channels):
    pixels, luck = noise(12, channels, count=50).pixels, torch.rand(100, DRAWS)
    found = augment(pixels.clone(), luck, Augmentation(flip=True, shift=0.25))
    offsets = (luck[:, :2] * 7).long().tolist()
    for index, (down, right) in enumerate(offsets):
        image = pixels[index].numpy()[:, :: -1 if index < 50 else 1]
        padded = np.pad(image, ((3, 3), (3, 3), (0, 0)), "edge")
        assert (found[index].numpy() == padded[down : down + 12, right : right + 12]).all()


@pytest.mark.parametrize("channels", [1, 3])
def test_crops_equal_pillows_and_spread_over_the_allowed_areas(channels):
    pixels, luck, shapes = (
        noise(40, channels, count=20).pixels,
        torch.rand(40, DRAWS),
        box_shapes(40, 0.35),
    )
    areas = sorted(height * width / 40**2 for height, width in shapes)
    assert 0.35 <= areas[0] < 0.45
    assert areas[-1] == 1
    for index, found in enumerate(augment(pixels, luck, Augmentation(crop=0.35))):
        height, width = shapes[index % len(shapes)]
        top, left = int(luck[index, 2] * (41 - height)), int(luck[index, 3] * (41 - width))
        box = Image.fromarray(
            pixels[index, top : top + height, left : left + width].numpy().squeeze()
        )
        expected = np.array(box.resize((40, 40), Image.Resampling.BILINEAR), int)
        assert np.abs(found.numpy().squeeze() - expected).max() <= 1


def test_vertical_flips_are_independent_of_mirroring():
    pixels = noise(6, 3, count=4).pixels
    found = augment(pixels.clone(), torch.rand(8, DRAWS), Augmentation(flip=True, vflip=True))
    for index, (image, original) in enumerate(zip(found.numpy(), pixels.numpy(), strict=True)):
        assert (image == original[:: -1 if index % 2 else 1, :: -1 if index < 4 else 1]).all()


@pytest.mark.parametrize("channels", [1, 3])
def test_rotations_equal_scipys(channels):
    pixels, luck = noise(12, channels).pixels, torch.rand(20, DRAWS)
    found = augment(pixels.clone(), luck, Augmentation(rotate=180))
    for image, original, share in zip(found, pixels.float().numpy(), luck[:, 4], strict=True):
        angle = float(2 * share - 1) * 180
        wanted = ndimage.rotate(original, angle, reshape=False, order=1, mode="reflect")
        assert np.abs(image.numpy() - wanted).max() < 0.1


@pytest.mark.parametrize("channels", [1, 3])
def test_jitter_changes_saturation_then_contrast_then_brightness(channels):
    pixels, luck = noise(8, channels).pixels, torch.rand(20, DRAWS)
    found = augment(pixels.clone(), luck, Augmentation(jitter=0.5))
    for image, x, factors in zip(found, pixels.double().numpy(), luck[:, 5:] + 0.5, strict=True):
        brightness, contrast, saturation = factors.tolist()
        grey = x.mean(2, keepdims=True)
        x = grey + saturation * (x - grey)
        x = brightness * (x.mean() + contrast * (x - x.mean()))
        assert np.abs(image.numpy() - x.clip(0, 255)).max() < 0.01
