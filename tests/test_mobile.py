import pytest
import timm
import torch
from helpers import randomize_norms
from safetensors.torch import load, save_file
from torch.utils.flop_counter import FlopCounterMode

import nas
from nas.network.copying import copy_weights
from nas.network.pretrained import adapted
from search_spaces import cost, reference

TIMM = {
    "mobilenetv3_large": "mobilenetv3_large_100",
    "mobilenetv3_small": "mobilenetv3_small_100",
    "efficientnet_b0": "efficientnet_b0",
    "mixnet_s": "mixnet_s",
    "inception_next_atto": "inception_next_atto",
}


def randomized_oracle(name):
    """timm's model, with no weight left at a value that would hide a mistake."""
    torch.manual_seed(0)
    oracle = timm.create_model(TIMM[name])
    for key, parameter in oracle.named_parameters():
        if parameter.ndim > 1:
            torch.nn.init.kaiming_normal_(parameter, nonlinearity="linear")
        else:
            torch.nn.init.normal_(parameter, 0.0 if key.endswith("bias") else 0.7, 0.2)
    randomize_norms(oracle)
    # Statistics near the real ones keep the image's signal alive through all layers.
    for module in oracle.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.9
    with torch.no_grad():
        oracle.train()(torch.randn(4, 3, 64, 64))
    return oracle.eval()


@pytest.mark.parametrize("name", TIMM)
def test_counts_and_outputs_equal_timms(name):
    oracle, ours = randomized_oracle(name), nas.build(reference(name))
    copy_weights(oracle, ours)
    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            expected = oracle(images)
        found = ours(images)
    params = sum(parameter.numel() for parameter in oracle.parameters())
    assert cost(ours.architecture) == (counter.get_total_flops() // 4, params)
    assert (found - expected).abs().max() < 0.01 * (expected[0] - expected[1]).abs().max()
    assert (found - expected).abs().max() <= 1e-5 * expected.abs().max()


@pytest.mark.parametrize("name", TIMM)
@pytest.mark.parametrize("size", [80, 96, 128, 160])
def test_a_pretrained_network_keeps_its_published_layers(name, size):
    tree = reference(name, size=size, classes=7, pretrained=True)
    assert (tree.stages, tree.parent) == (reference(name).stages, name)


@pytest.mark.parametrize(("name", "channels"), [("mixnet_s", 3), ("inception_next_atto", 1)])
def test_adapted_weights_give_timms_features(tmp_path, name, channels):
    oracle = randomized_oracle(name)
    save_file(oracle.state_dict(), tmp_path / "model.safetensors")
    about = oracle.pretrained_cfg
    their_mean, their_std = torch.tensor([about["mean"], about["std"]])[..., None, None]
    # A padded first layer is exact at the border only if the means agree.
    mean, std = (about["mean"], [0.2, 0.3, 0.1]) if channels == 3 else ([0.3], [0.2])
    tree = reference(name, size=80, channels=channels, classes=4, pretrained=True)
    ours = nas.build(tree).eval()
    ours.load_state_dict(load(adapted(tree, mean, std, str(tmp_path / "model.safetensors"))))

    pixels = torch.rand(2, channels, 80, 80)
    our_mean, our_std = torch.tensor([mean, std])[..., None, None]
    with torch.no_grad():
        features = oracle.forward_features((pixels - their_mean) / their_std)
        expected = oracle.forward_head(features, pre_logits=True)
        found = ours.forward_features((pixels - our_mean) / our_std).mean((2, 3))
    assert (found - expected).norm() < 1e-4 * expected.norm()
