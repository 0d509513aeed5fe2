"""What every command shares: help, settings, and errors as one line."""

import signal
import sys
from collections.abc import Callable
from typing import Any

from nas.errors import UserError, without_passwords

TRAINING_OPTIONS = """
Images
  data=fashion_subset|fashion_mnist|cifar10|cifar100    (default: the bundled fashion_subset)
  data.path=PATH                class folders, a zip or tar of them, a table, an .npz or Parquet
  data.level=1|2|last           which of nested folders are the classes
  data.exclude='*_mask.png'     files or folders to leave out
  data.size=64                  the side of the training images, in pixels
  augment=none|light|strong     mirroring with shifts, or with random-resized crops
  data.vflip=true data.rotate=15 data.jitter=0.2        upside down, degrees, colours
  metric=accuracy|balanced_accuracy                     (default: balanced if the classes are not)

Training
  recipe=fast|sgd|paper         Muon, SGD, or the papers' RMSProp with an auxiliary classifier
  recipe.epochs=10              the full training length; or recipe.images=100k
  recipe.dropout=0.2            likewise auxiliary=plain|bn, label_smoothing=0, batch_norm=false
  profile=smoke                 every step, in under a minute
  run=runs/NAME                 the output folder; repeat the command to continue a stopped run
  seed=0
  device=auto|cpu|cuda|cuda:1|mps
"""


def run_command(main: Callable[[Any], None], kind: str, usage: str) -> None:
    """`kind` names the settings' class, so that help needs none of their imports."""
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        print(usage.strip())
        return

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from nas.config import settings
        from nas.config.compose import read_settings

        main(read_settings(getattr(settings, kind), arguments))
    except (UserError, OSError) as error:
        print(f"error: {without_passwords(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as interruption:
        print(f"\nStopped. {interruption}".rstrip(), file=sys.stderr)
        sys.exit(130)
