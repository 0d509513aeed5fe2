"""Finding out which random changes suit the user's images, before the search's trials."""

from dataclasses import replace

from nas.data.augmentation import Augmentation
from nas.run.config import write_config
from nas.run.executor import JobRunner
from nas.run.preview import write_preview
from nas.run.run import Run
from nas.run.setup import whole_batches
from nas.study.plan import Plan
from nas.training.job import Job, Outcome

# Augmentation pays late, and the loss of one short training varies by a few percent.
_CLEARLY_LOWER = 0.9
_GUESS = ""


def probes(plan: Plan) -> dict[str, Job]:
    """One network with the first guess, and with each undecided option changed, by its name."""
    setup = plan.setup
    doubts = {n: value for n, value in setup.start.doubts.items() if n in setup.undecided}
    if not doubts:
        return {}
    images = whole_batches(setup.start.probe_share * setup.images, setup.recipe.batch_size)
    job = setup.job(plan.typical(plan.flops), images=images)
    return {_GUESS: job} | {
        name: replace(job, augmentation=replace(job.augmentation, **{name: value}))
        for name, value in doubts.items()
    }


def choose_augmentation(plan: Plan, run: Run, executor: JobRunner) -> Plan:
    """The plan with the augmentation that validation data speaks for, which the run records."""
    if not plan.setup.undecided:
        return plan
    jobs = probes(plan)
    by_key = executor.run_all(jobs.values())
    outcomes = {name: by_key[job.key] for name, job in jobs.items()}
    changes = {
        name: value
        for name, value in plan.setup.start.doubts.items()
        if name in jobs and _should_change(name, value, outcomes[_GUESS], outcomes[name])
    }
    chosen = replace(plan.setup.augmentation, **changes)

    run.setup = run.setup.with_augmentation(chosen)
    write_preview(run.folder / "preview.png", run.setup.dataset, chosen)
    write_config(run.folder, run.config)
    if jobs:
        options = " ".join(
            f"data.{n}={str(getattr(chosen, n)).lower()}" for n in jobs if n != _GUESS
        )
        print(f"Chosen on validation data, for all networks: {options}", flush=True)
    return replace(plan, setup=plan.setup.with_augmentation(chosen))


def _should_change(name: str, value: object, guess: Outcome, changed: Outcome) -> bool:
    """What could not be tried is turned off, and not taken on trust."""
    turns_off = value == getattr(Augmentation(), name)
    if guess.failure or changed.failure:
        return bool(turns_off)
    return changed.val_loss < (_CLEARLY_LOWER if turns_off else 1) * guess.val_loss
