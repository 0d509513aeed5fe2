"""What `nas.train` trains: one network, and the offshoots that leave it on its way down."""

from dataclasses import dataclass

from nas.config.architectures import Template
from nas.config.settings import TrainSettings
from nas.errors import UserError
from nas.run.executor import Executor
from nas.run.setup import Setup, set_up
from nas.starts.limits import Limits, with_exits
from nas.tracking.publish import check
from nas.training.job import Job, Trained
from nas.training.parallel import world_size
from search_spaces import TimmModel, cost
from search_spaces.budget import format_amount


@dataclass(frozen=True)
class Single:
    """The trainings of one network."""

    setup: Setup
    name: str
    job: Job

    @property
    def jobs(self) -> dict[str, Job]:
        """By the names of their exports, in the order in which they run."""
        offshoots = self.job.offshoots
        exits = (job.narrowing.leave_at or 0 for job in offshoots if job.narrowing)
        return {"best": self.job} | dict(zip(map(format_amount, exits), offshoots, strict=True))

    def __str__(self) -> str:
        flops, params = map(format_amount, cost(self.job.architecture))
        text = f"{self.name} with {flops} FLOPs and {params} parameters"
        if narrowing := self.job.narrowing:
            limits = Limits(narrowing.flops, narrowing.params, narrowing.latency_ms)
            text += f", narrowed to {limits} with {narrowing.widths} widths"
        return text

    def run(self, executor: Executor) -> Trained:
        """Train and test them all, and return the training of the network itself."""
        for name, job in self.jobs.items():
            with executor.expect("Training" if job is self.job else f"Finishing at {name}", [job]):
                (outcome,) = executor.run_all([job], for_weights=True).values()
            if outcome.failure:
                raise UserError(f"{outcome.failure}; try a lower recipe.learning_rate")
        ((training,),) = executor.trainings([[self.job]])
        return training


def plan_training(settings: TrainSettings, template: Template) -> Single:
    """Whatever cannot work is refused here, before the run exists. Call with `located` settings."""
    batch_size, processes = settings.recipe.batch_size, world_size()
    if batch_size % processes or batch_size < 2 * processes:
        raise UserError(
            f"recipe.batch_size={batch_size} is shared out between {processes} processes; make it "
            "a multiple of that, with two or more images for each"
        )
    check(settings.wandb)
    setup = set_up(settings, template.family, template.stored.size if template.stored else None)
    design = with_exits(setup.start.design(template, setup.limits), settings.budget.also)
    if template.stored and template.stored.parent and not design.architecture.parent:
        setup.notes.append(
            "the network came from ImageNet weights, but only init=pretrained starts from them"
        )
    if isinstance(design.architecture, TimmModel) and settings.recipe.auxiliary:
        setup.notes.append("a timm model is trained without auxiliary classifiers")
    job = setup.job(design, keep_weights=True, test=True, watch_validation=True)
    return Single(setup.recording(architecture=design.key), template.name, job)
