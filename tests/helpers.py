import random
from dataclasses import replace

import numpy as np
import torch
from hypothesis import strategies

from nas.config.compose import compose_config
from nas.config.settings import validate
from nas.data.batches import Resident
from nas.data.dataset import Images
from nas.data.preprocessing import Preprocessing
from search_spaces import Space, Task

FAMILIES = ("inception_v3", "inception_v4")


def settings_for(*arguments):
    return validate(compose_config(["+space=inception_v3", *map(str, arguments)]))


def space_for(*arguments):
    return Space.from_dict(settings_for(*arguments).space)


SPACES = {name: space_for(f"space={name}", "space.stem.stride=[1,2,4,8]") for name in FAMILIES}


@strategies.composite
def architectures(draw, sizes=(8, 13, 28, 32), widths=(0.02, 0.06, 0.12)):
    """Random points of the shipped spaces."""
    generator = random.Random(draw(strategies.integers(0, 10**6)))
    space = SPACES[generator.choice(FAMILIES)]
    task = Task(generator.choice(sizes), generator.choice((1, 3)), generator.choice((2, 10)))
    return space.architecture(space.draw(generator), task, generator.choice(widths))


def randomize_norms(model):
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, std=0.2)
            torch.nn.init.normal_(module.running_mean, std=0.2)
            torch.nn.init.uniform_(module.running_var, 0.5, 1.5)


CPU = torch.device("cpu")
RECIPES = {
    name: replace(settings_for(f"recipe={name}").recipe.without_length(), batch_size=16)
    for name in ("fast", "sgd")
}


def noise(size, channels, device=CPU, count=10):
    pixels = np.random.default_rng(0).integers(256, size=(count, size, size, channels))
    images = Images(pixels.astype(np.uint8), np.arange(count) % 2)
    return Resident(images, Preprocessing(size, [0] * channels, [1 / 255] * channels), device)
