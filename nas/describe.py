"""The describe command."""

from pathlib import Path
from typing import TYPE_CHECKING

from nas.config.command import run_command

if TYPE_CHECKING:
    from nas.config.settings import DescribeSettings

USAGE = """
usage: python -m nas.describe arch=NAME|timm:NAME|FILE.json|EXPORT [OPTION=VALUE ...]

Prints a network's shapes, FLOPs and parameters stage by stage, checks it against the design
principles, and draws each distinct module as SVG. For an export that was narrowed, it also shows
what was kept of each layer. One FLOP is one multiply-add.

  arch=inception_v1|inception_v2|inception_v3|inception_v4|inception_resnet_v1|inception_resnet_v2
  arch=mobilenetv3_large|mobilenetv3_small|efficientnet_b0|mixnet_s|inception_next_atto
  arch=inception_mobile         plain modules with depthwise branches
  arch=FILE.py:FUNCTION         a family of your own, with knobs.NAME=VALUE
  arch=cifar10_4820k            or another network that we found; a wrong name lists them
  arch=timm:resnet18            any model of timm's: its cost only
  knobs.stage_a.depth=2         change a family's network; knobs.stages.* changes all stages
  data.size=32 channels=1 classes=10      (default: as published, or as in the file)
  budget.flops=20M              at the largest width that fits; also budget.params
  principles.balance.low=4      change a threshold
  out=DIR                       for the diagrams (default: runs/diagrams/NAME-FINGERPRINT)

Examples
  python -m nas.describe arch=inception_v3
  python -m nas.describe arch=inception_v1 knobs.stages.factorization=5x5
  python -m nas.describe arch=runs/NAME/export/best
"""


def main(settings: "DescribeSettings") -> None:
    from dataclasses import replace

    from nas.config.architectures import Source
    from nas.exports.origins import read_kept
    from nas.files import write_whole
    from nas.results.description import describe, describe_kept
    from search_spaces import TimmModel
    from search_spaces.diagram import diagrams
    from search_spaces.kept import draw_kept

    source = Source(settings.arch, settings.knobs)
    given = {"size": settings.data.size, "channels": settings.channels, "classes": settings.classes}
    task = replace(source.task, **{name: v for name, v in given.items() if v != "auto"})  # type: ignore[arg-type]
    architecture = source.realize(task, settings.budget)
    if source.stored:
        architecture = replace(architecture, parent=source.stored.parent)
    print(describe(source.name, architecture, settings.principles.thresholds()))
    if isinstance(architecture, TimmModel):
        return

    folder = Path(settings.out).expanduser()
    if settings.out == "auto":
        folder = Path("runs", "diagrams", f"{source.name}-{architecture.fingerprint[:6]}")
    drawn: list[tuple[str, str]] = list(diagrams(architecture))
    if architecture == source.stored and (kept := read_kept(Path(settings.arch).expanduser())):
        print(describe_kept(kept))
        drawn.append(("kept", draw_kept(kept)))
    for name, svg in drawn:
        write_whole(folder / f"{name}.svg", svg)
    print(f"\n{len(drawn)} diagrams in {folder}")


if __name__ == "__main__":
    run_command(main, "DescribeSettings", USAGE)
