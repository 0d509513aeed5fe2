"""Each command's `--help`."""

_TRAINING = """
Images
  data=fashion_subset|fashion_mnist|cifar10|cifar100    (default: the bundled fashion_subset)
  data.path=PATH                class folders, a zip or tar of them, a table, an .npz or Parquet
  data.level=1|2|last           which of nested folders are the classes
  data.exclude='*_mask.png'     files or folders to leave out
  data.size=64                  the side of the training images, in pixels
  augment=none|light|strong     mirroring with shifts, or with random-resized crops
  augment=photo                 random-resized crops and changes of light
  data.vflip=true data.rotate=15 data.jitter=0.2        upside down, degrees, colours
  metric=accuracy|balanced_accuracy                     (default: balanced if the classes are not)

Training
  recipe=fast|sgd|paper         Muon, SGD, or the papers' RMSProp with an auxiliary classifier
  recipe.epochs=10              the full training length; or recipe.images=100k
  recipe.dropout=0.2            likewise auxiliary=plain|bn, label_smoothing=0, batch_norm=false
  profile=smoke                 every step, in a minute or two
  run=runs/NAME                 the output folder; repeat the command to continue a stopped run
  seed=0
  device=auto|cpu|cuda|cuda:1|mps
"""

_HYDRA = """
Files and flags
  recipe=FILE.yaml              your own file, for any group
  --config-dir DIR              a folder of them: recipe=mine is DIR/recipe/mine.yaml
  --cfg job                     print the options, and stop
  --multirun seed=0,1,2         one run for each combination of values
"""

_BEST_OF_TIMM = """\
  baselines=[timm,timm@100M]    the best of several of timm's models, at the resolution that fills
                                the budget, or that cost"""

_SEARCH = f"""
usage: python -m nas.search [+space=NAME] [OPTION=VALUE ...]
       python -m nas.search run=DIR [search.trials=80]      continues or extends that run

Finds the best Inception network at every cost up to a budget, compares it with hand-designed
Inception-v3 and v4, and exports the networks. One FLOP is one multiply-add.

What to search
  +space=inception_v1|inception_v2|inception_v3|inception_v4|inception_resnet_v1|inception_resnet_v2
  +space=inception_mobile       modules with depthwise branches (default)
  +space=inception|FILE.yaml    the union of those, or a space or a family of your own
  +space=mobilenetv3_large|mobilenetv3_small|efficientnet_b0|mixnet_s|inception_next_atto
  space.stage_a.depth=2         fix a knob; [1,2] lists choices; depth.high=6 moves one end
  init=auto|scratch|pretrained  from ImageNet weights, each trial learns its widths (default: auto,
                                which takes them where the images, space and budget allow it)
  weights=FILE                  with that, timm's model.safetensors in place of the download
  principles.enforce=all        only networks that follow the design principles; or a list of them
  budget.flops=20M              also 0.5G, 2e7 or inception_v3 (default: by image size and device)
  budget.params=1M              (default: no limit)
  budget.latency_ms=2           for one image, in ONNX Runtime on one thread of this machine

Effort
  search.trials=40              architectures to try in all; raise it to extend a finished search
  search.minutes=30             or the time to search for; the comparison comes on top
  search.sampler=default|random|tpe|nsga2|gp
  search.sampler._target_=optuna.samplers.QMCSampler        or any other, with its arguments
  baselines=[inception_v1]      the hand-designed baselines (default: v3, v4 and the space's own)
  baselines=[inception_v3@20M,timm:resnet18,FILE.json]      and baselines at a cost of their own
{_BEST_OF_TIMM}
  compare=none                  skip the comparison; nas.compare adds it later
  compare.seeds=5               fresh seeds for each entrant (default: 3)
  compare.budgets=[5M,10M]      lower budgets to compare at as well
{_TRAINING}
Scale
  workers=auto                  trainings at once (default: one a core, or up to 3 on each GPU)
  launcher=slurm                workers as Slurm jobs; launcher.partition=NAME and others
  storage=postgresql://...      keep the Optuna study in a database
  report.images=false           leave the pictures out of report.html
  wandb.project=NAME            show the search as a Weights & Biases sweep
{_HYDRA}
Examples
  python -m nas.search data.path=photos budget.flops=32M
  python -m nas.search +space=inception_v3
  python -m nas.search +space=inception_v4 data.path=photos budget.flops=50M search.minutes=30
"""

_TRAIN = f"""
usage: python -m nas.train arch=NAME|timm:NAME|FILE.json|EXPORT [OPTION=VALUE ...]
       torchrun --standalone --nproc-per-node=4 -m nas.train ...

Trains one network, tests it and exports it. One FLOP is one multiply-add.

The network
  arch=inception_v1|inception_v2|inception_v3|inception_v4|inception_resnet_v1|inception_resnet_v2
  arch=mobilenetv3_large|mobilenetv3_small|efficientnet_b0|mixnet_s|inception_next_atto
  arch=inception_mobile         plain modules with depthwise branches
  arch=FILE.py:FUNCTION         a family of your own, with knobs.NAME=VALUE
  arch=cifar10_4820k            or another network that we found; a wrong name lists them
  arch=RUN/export/best          with that run's data options and augmentation, unless given
  arch=timm:resnet18            any model of timm's, as it is; a budget can only refuse it
  knobs.stage_a.depth=2         change a family's network; knobs.stages.* changes all stages
  init=pretrained               start from ImageNet weights: timm's, or those in weights=FILE
  budget.flops=20M              also budget.params=1M and budget.latency_ms=2
  widths=learned|even           narrow it to the budget while it trains (default: learned from
                                ImageNet; from scratch, the largest fixed width that fits)
  budget.also=[48M,64M]         FLOPs at which that narrowing also leaves a network
{_TRAINING}  wandb.project=NAME            log the training to Weights & Biases
  report.images=false           leave the pictures out of report.html
{_HYDRA}
Examples
  python -m nas.train arch=mobilenetv3_large init=pretrained data.path=photos budget.flops=32M
  python -m nas.train arch=inception_v1 budget.flops=10M
  python -m nas.train arch=runs/NAME/export/best recipe.epochs=50
"""

_COMPARE = f"""
usage: python -m nas.compare run=DIR [OPTION=VALUE ...]

Repeats a finished search's comparison, and adds the result to its report. Earlier verdicts are
kept, and what you leave out stays as in the search. Repeat the command to continue a stopped one.

  recipe.epochs=10              the training length; or recipe.images=500k
  compare.seeds=5
  compare.budgets=[2.5M,5M]     lower budgets to compare at as well
  compare.rates=[0.5,1,2]       each entrant gets its best of these multiples of the learning rate
  baselines=[inception_v3]      families, fitted to each budget
  baselines=[inception_v3@20M,timm:resnet18,FILE.json]      and baselines at a cost of their own
{_BEST_OF_TIMM}
  report.images=false           leave the pictures out of report.html
  device=auto workers=auto launcher=local|slurm
  data.path=DIR data.cache=DIR  if they have moved

Example
  python -m nas.compare run=runs/NAME recipe.epochs=10 compare.budgets=[2.5M]
"""

_ABLATE = f"""
usage: python -m nas.ablate +space=NAME [OPTION=VALUE ...]

Tests the Inception papers' claims on your images. Each variant of the space's hand-designed network
is fitted to the same FLOPs, trained on several seeds, and compared with its claim's control.

What to test
  only=[bottlenecks,residual]   some of: bottlenecks, factorization, length, reduction, scaling,
                                bank, auxiliary, label_smoothing, batch_norm, residual, branches
                                (default: all that are about the space's kind of module)
  claims=FILE.yaml              your own claims, in place of those
  space.stem.stride=2           change the network that all variants start from
  budget.flops=20M              one FLOP is one multiply-add (default: by image size and device)
  compare.seeds=5               (default: 3)
{_TRAINING}  workers=auto                  trainings at once; see also launcher=slurm
{_HYDRA}
Example
  python -m nas.ablate +space=inception_v3 data.path=photos only=[factorization,auxiliary]
"""

_DESCRIBE = """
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

_REPORT = """
usage: python -m nas.report run=DIR [wandb.project=NAME]

Rebuilds report.html, trials.csv and front.png from a search's folder alone, also while the search
runs or after the folder has moved. For a folder of nas.train, it rebuilds report.html.

  report.images=false           leave the pictures out of report.html
  wandb.project=NAME            also upload the search as a W&B sweep; repeating it adds no copies
  wandb.entity=TEAM
  wandb.mode=online|offline
"""

_EXPORT = """
usage: python -m nas.export run=DIR [OPTION=VALUE ...]

Makes a network of a search or a training ready to ship. It is written for timm, as ONNX and for
torch.export, with a model card and calibrated confidences; each format is reloaded and compared
with the trained network. The run itself has already done that much for export/best.

Which network (default: export/best)
  budget.flops=5M               the best one within this; also budget.params and budget.latency_ms
  name=compare_1                or a folder of DIR/export

What to add
  positive=CLASS recall=0.95    a threshold for that class, chosen on validation data and tested
  positive=CLASS precision=0.9  nas.predict and the card apply it; positive=none removes it
  int8=true                     model.int8.onnx, with its accuracy, size and latency
  data.path=DIR data.cache=DIR  if the run's images have moved

Example
  python -m nas.export run=runs/NAME positive=cracked recall=0.95 int8=true
"""

_PREDICT = """
usage: python -m nas.predict model=EXPORT data.path=PATH [out=FILE.csv] [OPTION=VALUE ...]

Labels pictures, with confidences. Where they have labels, it also gives precision, recall and
confusions by class, and the same by the other columns of their table.

The network
  model=runs/NAME/export/best   or an ONNX file in it, such as model.int8.onnx
  model=[A,B]                   the mean of several networks; it takes the time of them all
  crops=1|2|12|144              the mean over that many views, mirror images among them; the
                                networks take that many times as long
  threshold=0.3|none            in place of the one that nas.export has stored

Pictures
  data.path=PATH                a picture, any folder, a zip or tar, a table, an .npz or Parquet
  data=cifar10 data.hub=NAME    or a built-in or Hugging Face data set
  data.exclude='*_mask.png'     files or folders to leave out
  data.label_column=NAME|none   (default: class folders, or a column that holds the classes)
  split=train|val|test          only those that the network's run had in that split

Output
  out=FILE.csv                  (default: predictions.csv); the scores go to FILE.scores.csv
  by=[camera,site]|none         columns to score by (default: all with up to 20 values)
  workers=auto                  threads (default: one a core)

Examples
  python -m nas.predict model=runs/NAME/export/best data.path=new_photos out=labels.csv
  python -m nas.predict model=runs/NAME/export/best data.path=labels.csv split=test by=camera
"""

USAGES = {
    "search": _SEARCH,
    "train": _TRAIN,
    "compare": _COMPARE,
    "ablate": _ABLATE,
    "describe": _DESCRIBE,
    "report": _REPORT,
    "export": _EXPORT,
    "predict": _PREDICT,
}
