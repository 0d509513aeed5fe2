"""What a user would do without us: fine-tune timm's model while `torch-pruning` narrows it.

    python benchmarks/pruning.py OUT.json METHOD SECONDS NAS.TRAIN'S OPTIONS ...

The loop is the faster plain one (fp32, channels-last, fused AdamW), with our images, augmentation,
small crops, rates and stops. It needs `pip install torch-pruning`. Only its training steps are
on the clock, so the library's own work is free.
"""

import json
import sys
import time
from pathlib import Path

import timm
import torch
import torch_pruning
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from nas.config.compose import read_settings
from nas.config.settings import TrainSettings
from nas.data.batches import Feed, Split
from nas.data.preprocessing import Preprocessing
from nas.data.sources import load_dataset
from nas.starts import ImageNet
from nas.training.narrowing.schedule import Narrowing, stops
from nas.training.scoring import Scores, predict
from search_spaces.knobs import PRETRAINED

IMPORTANCES = {
    "magnitude": torch_pruning.importance.GroupMagnitudeImportance,
    "taylor": torch_pruning.importance.GroupTaylorImportance,
    "lamp": torch_pruning.importance.LAMPImportance,
    "bn_scale": torch_pruning.importance.BNScaleImportance,
    "fpgm": torch_pruning.importance.FPGMImportance,
}
"""A method is one of these, and any of: `-even` for one share of every layer, not a global ranking;
`-once` for a single stop; `-slow` for a third of the learning rate."""
TICKS = 1000  # of the clock, for the schedule of stops
TAYLOR_BATCHES = 4


def main() -> None:
    out, method, seconds, *options = sys.argv[1:]
    settings = read_settings(TrainSettings, options)
    torch.set_num_threads(1)
    torch.manual_seed(settings.seed)
    dataset, _ = load_dataset(settings.data, settings.data.size)
    model = timm.create_model(
        PRETRAINED[settings.arch],
        pretrained=True,
        num_classes=len(dataset.classes),
        drop_rate=settings.recipe.dropout,
    )
    nn.init.zeros_(model.get_classifier().weight)
    scale = Preprocessing(settings.data.size, *(model.pretrained_cfg[k] for k in ("mean", "std")))
    train, val, test = (
        Split(dataset.split(name), scale, torch.device("cpu")) for name in ("train", "val", "test")
    )
    images = _train(model, method, float(seconds), settings, train)
    val_scores, test_scores = (Scores(predict(model, s), s.labels, False) for s in (val, test))
    result = {
        "flops": _flops(model, train.size),
        "images": images,
        "val_accuracy": val_scores.accuracy,
        "test_hits": "".join(map(str, test_scores.hits.int().tolist())),
    }
    Path(out).write_text(json.dumps(result))


def _train(
    model: nn.Module, method: str, seconds: float, settings: TrainSettings, train: Split
) -> int:
    recipe, size = settings.recipe, train.size
    name, *variants = method.split("-")
    rate = recipe.learning_rate / (3 if "slow" in variants else 1)
    pruner = torch_pruning.pruner.BasePruner(
        model.eval(),
        torch.zeros(2, 3, size, size),
        IMPORTANCES[name](),
        global_pruning="even" not in variants,
        pruning_ratio=0.95,
        max_pruning_ratio=0.95,
        iterative_steps=190,
        ignored_layers=[model.get_classifier()],
    )
    ahead = stops(Narrowing("even", settings.budget.flops), {"flops": _flops(model, size)}, TICKS)
    ahead = ahead[1::2]  # each stop costs the optimizer its state
    if "once" in variants:
        ahead = [ahead[-1]._replace(step=round(recipe.warmup * TICKS))]
    augmentation, optimizer = ImageNet.usual_augmentation, None
    feed = Feed(train, augmentation, recipe.batch_size, settings.seed, crop_side=size * 7 // 8)
    step, done = 0, 0.0

    def add_gradients(position: int) -> None:
        feed.load(position)
        images, labels = feed.batch(torch.tensor([position]))
        smoothing = recipe.label_smoothing
        functional.cross_entropy(model(images), labels, label_smoothing=smoothing).backward()

    while done < 1:
        if optimizer is None:
            model.to(memory_format=torch.channels_last).train()
            optimizer = torch.optim.AdamW(
                model.parameters(), betas=(0.9, 0.99), weight_decay=recipe.weight_decay, fused=True
            )
        start = time.process_time()
        share = min((done + 1e-3) / recipe.warmup, (1 - done) / (1 - recipe.warmup))
        optimizer.param_groups[0]["lr"] = share * rate
        optimizer.zero_grad()
        add_gradients(step)
        optimizer.step()
        step, done = step + 1, done + (time.process_time() - start) / seconds
        if ahead and done * TICKS >= ahead[0].step:
            limit, optimizer = ahead.pop(0).limits["flops"], None
            for ahead_by in range(TAYLOR_BATCHES if name == "taylor" else 0):
                add_gradients(step + ahead_by)
            while _flops(model, size) > limit and pruner.current_step < pruner.iterative_steps:
                pruner.step()
    return step * recipe.batch_size


@torch.no_grad()
def _flops(model: nn.Module, size: int) -> int:
    with FlopCounterMode(display=False) as counter:
        model.eval()(torch.zeros(1, 3, size, size))
    return counter.get_total_flops() // 2


if __name__ == "__main__":
    main()
