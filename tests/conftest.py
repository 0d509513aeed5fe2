import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def write_classes():
    """Writes noisy pictures whose class shows in which colour is brightest."""

    def write(root, names=("red", "green", "blue"), count=20, size=16, seed=0):
        generator = np.random.default_rng(seed)
        for label, name in enumerate(names):
            (root / name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.integers(180, size=(size, size, 3), dtype=np.uint8)
                pixels[..., label % 3] += 40
                Image.fromarray(pixels).save(root / name / f"{index:03}.png")
        return root

    return write
