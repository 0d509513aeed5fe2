"""Fine-tuning on 2,000 CIFAR-10 images: the steps before and after the search.

    python benchmarks/pretrained.py data [data.path=...]   write the images
    python benchmarks/pretrained.py tune                   full v3 at each learning rate and length
    python benchmarks/pretrained.py scratch                a searched network, from scratch

docs/pretrained.md has the search's own command.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
from harness import make_plan, trainings_for

from nas.results.reading import read_results
from nas.results.statistics import difference
from nas.study.parents import fetch
from nas.study.setup import whole_batches
from nas.training.job import Job
from nas.training.store import Store
from search_spaces.budget import format_amount

RUN, IMAGES = Path("runs/pretrained"), Path("runs/cifar10-2k.npz")
OPTIONS = (f"data.path={IMAGES}", "data.size=107", "augment=light", "baselines=[]")
PER_CLASS = {"train": 200, "val": 100, "test": 1000}
RATES, EPOCHS = (0.5, 1, 2), (3, 6)
SCRATCH_BATCHES = (32, 128)


def data() -> None:
    has_path = any(option.startswith("data.path=") for option in sys.argv)
    dataset = make_plan(*[] if has_path else ["data=cifar10"]).dataset
    arrays = {"classes": np.array(dataset.classes)}
    for name, count in PER_CLASS.items():
        pixels, rows, labels = dataset.split(name)
        generator, classes = np.random.default_rng(0), range(len(dataset.classes))
        chosen = np.concatenate(
            [generator.permutation(np.flatnonzero(labels == label))[:count] for label in classes]
        )
        arrays |= {f"x_{name}": pixels[rows[chosen]], f"y_{name}": labels[chosen]}
    np.savez(IMAGES, **arrays)


def tune() -> None:
    plan = make_plan(*OPTIONS, "init=pretrained")
    epoch, batch_size = len(plan.dataset.split("train").labels), plan.settings.recipe.batch_size
    parents = (replace(plan.parent, images=whole_batches(n * epoch, batch_size)) for n in EPOCHS)
    jobs = [[parent.at_rate(factor) for factor in RATES] for parent in parents]
    fetch(plan, plan.parent, None)
    with trainings_for(plan) as trainings:
        outcomes = trainings.run_all(job for own in jobs for job in own)
    print("rate times", *(f"{factor:6}" for factor in RATES))
    for epochs, own in zip(EPOCHS, jobs, strict=True):
        print(f"{epochs:3} epochs", *(f"{outcomes[job.key].val_accuracy:6.1%}" for job in own))


def scratch() -> None:
    """The cheaper searched network gets the time that it took, then its parent's too."""
    results, store = read_results(RUN), Store(RUN)
    pretrained = make_plan(*OPTIONS, "init=pretrained")
    plans = [make_plan(*OPTIONS, f"recipe.batch_size={size}") for size in SCRATCH_BATCHES]
    row = min(
        (row for row in results["comparison"] if row["entrant"] == "searched"),
        key=lambda row: row["budget"],
    )
    job = pretrained.job(store.architecture(row["fingerprint"]))
    ours = [store.get(replace(job, seed=seed, test=True)) for seed in row["seeds"]]
    own_seconds, parents_seconds = store.get(job).seconds, store.get(pretrained.parent).seconds
    tree = replace(job.architecture, parent="")
    with trainings_for(plans[0]) as trainings:
        probes = [plan.job(tree, images=job.images) for plan in plans]
        timed = trainings.run_all(probes)

        def lasting(probe: Job, seconds: float) -> Job:
            images = probe.images * seconds / timed[probe.key].seconds
            return replace(probe, images=whole_batches(images, probe.recipe.batch_size))

        short = [lasting(probe, own_seconds) for probe in probes]
        probe = probes[short.index(trainings.best_of([short])[0])]
        for seconds in (own_seconds, own_seconds + parents_seconds):
            best = lasting(probe, seconds)
            seeded = [replace(best, seed=seed, test=True) for seed in row["seeds"][:2]]
            theirs = list(trainings.run_all(seeded).values())
            gap = difference([o.hits for o in ours], [o.hits for o in theirs])
            print(
                f"{format_amount(row['flops'])} FLOPs, given {seconds:.0f} s: "
                f"{best.images} images in batches of {best.recipe.batch_size}, "
                f"{mean(o.seconds for o in theirs):.0f} s with the test, "
                f"{mean(o.test_accuracy for o in theirs):.1%} from scratch; inheriting gains "
                f"{100 * gap.value:.1f} [{100 * gap.low:.1f}, {100 * gap.high:.1f}]"
            )


if __name__ == "__main__":
    {"data": data, "tune": tune, "scratch": scratch}[sys.argv.pop(1)]()
