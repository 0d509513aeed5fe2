"""The train command."""

from typing import TYPE_CHECKING

from nas.config.command import TRAINING_OPTIONS, run_command

if TYPE_CHECKING:
    from nas.config.settings import TrainSettings

USAGE = f"""
usage: python -m nas.train arch=NAME|timm:NAME|FILE.json|EXPORT [OPTION=VALUE ...]
       torchrun --standalone --nproc-per-node=4 -m nas.train ...

Trains one network, tests it and exports it. One FLOP is one multiply-add.

The network
  arch=inception_v1|inception_v2|inception_v3|inception_v4|inception_resnet_v1|inception_resnet_v2
  arch=mobilenetv3_large|mobilenetv3_small|efficientnet_b0|mixnet_s|inception_next_atto
  arch=inception_mobile         plain modules with depthwise branches
  arch=FILE.py:FUNCTION         a family of your own, with knobs.NAME=VALUE
  arch=cifar10_4820k            or another network that we found; a wrong name lists them
  arch=timm:resnet18            any model of timm's, as it is; a budget can only refuse it
  knobs.stage_a.depth=2         change a family's network; knobs.stages.* changes all stages
  init=pretrained               start from ImageNet weights: timm's, or those in weights=FILE
  budget.flops=20M              also budget.params=1M and budget.latency_ms=2
  widths=learned|even           narrow it to the budget while it trains (default: learned from
                                ImageNet; from scratch, the largest fixed width that fits)
  budget.also=[48M,64M]         FLOPs at which that narrowing also leaves a network
{TRAINING_OPTIONS}  wandb.project=NAME            log the training to Weights & Biases

Examples
  python -m nas.train arch=mobilenetv3_large init=pretrained data.path=photos budget.flops=32M
  python -m nas.train arch=inception_v1 budget.flops=10M
  python -m nas.train arch=runs/NAME/export/best data.path=photos recipe.epochs=50
"""


def main(settings: "TrainSettings") -> None:
    from nas.config.architectures import Source

    source = Source(settings.arch, settings.knobs)

    from nas.study.single import train_one

    train_one(settings, source)


if __name__ == "__main__":
    run_command(main, "TrainSettings", USAGE)
