import pytest
import timm
import torch
from helpers import randomize_norms
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_sample_image

import nas
from nas.errors import UserError
from nas.network.copying import copy_weights
from search_spaces import reference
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


def _other_stride(model):
    model.blocks[1][0].conv_dw.stride = (1, 1)


def _other_activation(model):
    model.act2 = torch.nn.Tanh()


def _one_block_less(model):
    del model.blocks[1][1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_other_stride, r"blocks.1.0.conv_dw is 72x1x3x3 .* stride \(1, 1\)"),
        (_other_activation, "logits differ"),
        (_one_block_less, "51 layers of kind filter, not 54"),
    ],
)
def test_the_weights_of_another_network_are_refused(change, message):
    source = timm.create_model("mobilenetv3_small_100")
    randomize_norms(source)
    change(source)
    with pytest.raises(ValueError, match=message):
        copy_weights(source, nas.build(reference("mobilenetv3_small")))
