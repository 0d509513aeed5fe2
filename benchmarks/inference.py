"""Speed at batch 1 of our inference form and ONNX file, as multiples of their peers' speed.

    python benchmarks/inference.py [--threads 1] [--rounds 20] [--only mobilenet]

The peer is timm's own model where timm has the network, and otherwise our plain module,
which like timm has one module for each layer.

eager:    the peer as it comes, cast to the precision.
tuned:    the peer, channels last.
exported: the peer through `torch.onnx.export`, with a dynamic batch like ours; both files run in
          ONNX Runtime with all its optimizations.

Everything takes turns in one process, and a ratio is the median of the rounds' ratios.
"""

import argparse
import copy
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import timm
import torch
from torch import Tensor, nn

import nas
from nas.exports.onnx_graph import runner, to_onnx
from nas.network.inference import for_inference
from search_spaces import Architecture, cost, reference
from search_spaces.budget import format_amount
from search_spaces.cost import input_shape
from search_spaces.rewriting import trim

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}
SECONDS_A_TURN = 0.02
MOBILE = [
    ("mobilenetv3_large", "mobilenetv3_large_100", 224),
    ("mobilenetv3_large", "mobilenetv3_large_100", 80),
    ("efficientnet_b0", "efficientnet_b0", 128),
    ("mixnet_s", "mixnet_s", 128),
    ("inception_next_atto", "inception_next_atto", 128),
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark inference at batch 1.")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--only", default="", help="part of the networks' names")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for name, architecture, peer in _networks():
        if arguments.only not in name:
            continue
        print(f"\n{name}, {format_amount(cost(architecture).flops)} FLOPs")
        model = nas.build(architecture).eval()
        for network in (model, peer):
            _give_biases(network)
        image = torch.randn(1, *input_shape(architecture))
        for label, dtype in PRECISIONS.items():
            eager = copy.deepcopy(peer).eval().to(dtype)
            tuned = copy.deepcopy(eager).to(memory_format=torch.channels_last)
            modules = {"ours": for_inference(model).to(dtype), "eager": eager, "tuned": tuned}
            with torch.inference_mode():
                _compare(label, modules, image.to(dtype), arguments.rounds)
        files = {"ours": to_onnx(model), "exported": _export_plainly(peer, image)}
        runners = {key: runner(content, arguments.threads) for key, content in files.items()}
        _compare("ONNX", runners, image.numpy(), arguments.rounds)


def _networks() -> Iterator[tuple[str, Architecture, nn.Module]]:
    for size in (299, 75):
        peer = timm.create_model("inception_v3")
        yield f"inception_v3 at {size} px, against timm", reference("inception_v3", size=size), peer
    for family, theirs, size in MOBILE:
        name = f"{family} at {size} px, against timm"
        yield name, reference(family, size=size), timm.create_model(theirs)
    for family, size, width in (("inception_v3", 32, 0.25), ("inception_v4", 64, 0.125)):
        small = trim(reference(family, size=size, classes=10, width=width))
        yield f"{family} of width {width} at {size} px, against plain", small, nas.build(small)


def _give_biases(network: nn.Module) -> None:
    """Without them activations fade into slow denormal numbers, and exporters drop the zeros."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.bias, std=0.1)


def _export_plainly(peer: nn.Module, image: Tensor) -> bytes:
    program = torch.onnx.export(
        peer.eval(), (image.repeat(2, 1, 1, 1),), dynamic_shapes=({0: "batch"},), verbose=False
    )
    return program.model_proto.SerializeToString()


def _compare(label: str, functions: dict[str, Callable], image: object, rounds: int) -> None:
    calls = {name: partial(function, image) for name, function in functions.items()}
    turns = [{name: _seconds(call) for name, call in calls.items()} for _ in range(rounds)]
    print(f"  {label}: ours {1000 * median(turn['ours'] for turn in turns):8.3f} ms", end="")
    for peer in list(calls)[1:]:
        print(f", {median(turn[peer] / turn['ours'] for turn in turns):.2f}x {peer}", end="")
    print(flush=True)


def _seconds(call: Callable[[], object]) -> float:
    call()  # warms the caches
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS_A_TURN:
        call()
        count += 1
    return elapsed / count


if __name__ == "__main__":
    main()
