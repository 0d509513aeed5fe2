import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_sample_image

import nas
from nas.errors import UserError
from search_spaces.knobs import PRETRAINED


@pytest.mark.parametrize("name", PRETRAINED)
def test_logits_on_photographs_equal_timms(name):
    try:
        oracle = timm.create_model(PRETRAINED[name], pretrained=True).eval()
    except Exception as error:
        pytest.skip(f"timm's weights cannot be downloaded: {error}")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=oracle))
    photographs = [Image.fromarray(load_sample_image(f)) for f in ("china.jpg", "flower.jpg")]
    model = nas.pretrained(name)
    with torch.no_grad():
        logits = model(torch.stack([model.preprocess(photograph) for photograph in photographs]))
        expected = oracle(torch.stack([transform(photograph) for photograph in photographs]))
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    assert model.classes[985] == "daisy"


def test_weights_can_come_from_a_file(tmp_path):
    source = timm.create_model("inception_v3")
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    model = nas.pretrained("inception_v3", weights=tmp_path / "model.safetensors")
    assert torch.equal(model.head.weight, source.fc.weight)
    with pytest.raises(
        UserError, match=r"cannot load timm/inception_v4.* from .*model.safetensors"
    ):
        nas.pretrained("inception_v4", weights=tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="the choices are inception_v3"):
        nas.pretrained("inception_v1")
