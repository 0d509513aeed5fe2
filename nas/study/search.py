"""The search loop: new trials and promotions, as fast as the workers take them."""

import time
from collections.abc import Callable

from optuna import Trial
from optuna.trial import TrialState

from nas.errors import UserError
from nas.results.record import pareto_front, stored_design, trial_records
from nas.results.run_folder import EARLIER
from nas.results.studies import StoredStudy
from nas.study.plan import Plan
from nas.study.proposals import Proposer
from nas.study.rungs import Climber
from nas.study.trainings import Trainings
from nas.training.job import DIVERGED, Design, Job, Outcome
from search_spaces import AnyArchitecture, cost

_FAILURES_IN_A_ROW = 5


class Search:
    """Picks up wherever the run's study stands, and takes every trial to an end."""

    def __init__(
        self, plan: Plan, stored: StoredStudy, trainings: Trainings, on_result: Callable[[], None]
    ) -> None:
        self._plan, self._stored, self._trainings = plan, stored, trainings
        self._on_result = on_result
        self._progress, self._store = trainings.progress, trainings.store
        self._rungs = plan.rungs
        self._candidates = plan.candidates()
        self._study = stored.optuna
        self._proposer = Proposer(plan, self._study, self._candidates)
        self._climbers: dict[str, Climber] = {}
        self._designs: dict[str, Design] = {}
        self._restore()
        minutes = plan.settings.search.minutes
        self._start = time.monotonic() - self._study.user_attrs.get("seconds", 0)
        self._allowed = None if minutes is None else 60 * minutes
        if self._allowed is not None:
            self._progress.deadline = self._start + self._allowed
        self._drawing = True
        self._failures: list[str] = []
        self._unlucky: list[Climber] = []
        self._weightless: set[str] = set()
        self.exhausted = False
        """Whether the space ran out of networks before the search ran out of trials."""

    def run(self) -> None:
        effort = [self._plan.trials, self._plan.settings.search.minutes]
        finished = self._study.user_attrs.get("finished")
        if finished is True and self._allowed and not (self._plan.run / EARLIER).exists():
            finished = effort  # the first release did not record with how much effort
        if finished == effort:
            return
        while True:
            for climber in self._rungs.hopeless(list(self._climbers.values())):
                self._end(climber, TrialState.PRUNED)
            while self._trainings.has_room and (fingerprint := self._next()):
                self._train(fingerprint)
            if not self._trainings.pending:
                break
            for job, outcome in self._trainings.finished():
                self._record(job, outcome)
            self._on_result()
            if len(self._failures) >= max(_FAILURES_IN_A_ROW, len(self._plan.devices)):
                raise self._failure()
        if not any(len(c.scores) == len(self._rungs.lengths) for c in self._climbers.values()):
            raise self._failure()
        self._fail_the_unlucky()
        for climber in self._climbers.values():
            if not climber.ended:
                self._end(climber, TrialState.PRUNED)
        self._study.set_user_attr("finished", effort)

    def _failure(self) -> UserError:
        """The error for a search in which nothing works."""
        trainings = (
            t for trial in self._study.trials for t in trial.user_attrs.get("trainings", [])
        )
        reason = next(iter(self._failures or (t["failure"] for t in trainings if t["failure"])))
        advice = f"see {self._plan.run / 'faults.log'}"
        if reason == DIVERGED:
            advice = "try a lower recipe.learning_rate"
        elif "memory" in reason or "killed" in reason:
            advice = "try a smaller recipe.batch_size or data.size"
        return UserError(f"every trial fails: {reason}; {advice}")

    def _restore(self) -> None:
        for trial in self._study.get_trials(deepcopy=False):
            if (about := trial.user_attrs.get("network")) is None:
                continue  # stopped while it was being drawn; the proposer takes it up
            scores = [*trial.user_attrs.get("rung_scores", []), *(trial.values or [])[:1]]
            design = stored_design(self._store, about)
            for images in self._rungs.lengths[: len(scores)]:
                self._progress.skip(self._progress.work(images, design.mean_flops))
            self._designs[design.key] = design
            self._climbers[design.key] = Climber(
                trial.number, design.flops, scores, ended=trial.state.is_finished()
            )
        self._candidates.tried.update(self._climbers)

    def _next(self) -> str | None:
        """The fingerprint of the network to train next."""
        for fingerprint, climber in self._climbers.items():
            if not (climber.scores or climber.training or climber.ended):
                return fingerprint
        share = self._share_done()
        self._drawing &= share < 1
        chosen = self._rungs.promotion(list(self._climbers.values()), share if self._drawing else 1)
        if chosen is not None:
            return next(key for key, climber in self._climbers.items() if climber is chosen)
        if not self._drawing:
            return None
        if (drawn := self._draw()) is None:
            self._drawing, self.exhausted = False, True
        return drawn or self._next()

    def _share_done(self) -> float:
        count, trials = len(self._climbers), self._plan.trials
        share = count / trials if trials else 0.0
        if self._allowed is None or count < len(self._rungs.bands):
            return share
        # Stop drawing while there is still time for the promotions that the trials have earned.
        work = [self._progress.work(n, self._plan.typical_flops) for n in self._rungs.lengths]
        owed = work[-1] * (len(self._plan.devices) - 1)  # workers do not finish together
        for rung, expected in enumerate(self._rungs.trainings(count + 1)):
            finished = sum(len(climber.scores) > rung for climber in self._climbers.values())
            owed += max(0, expected - finished) * work[rung]
        needed = time.monotonic() - self._start + self._progress.seconds_for(owed)
        return max(share, needed / self._allowed)

    def _draw(self) -> str | None:
        """Start a trial, and return its fingerprint."""
        if (proposal := self._proposer.ask()) is None:
            return None
        (number, point), candidates = proposal, self._candidates
        design = candidates.realize(point)
        assert design is not None

        self._store.put_architecture(design.architecture)
        self._stored.set_params(number, candidates.in_effect(point), self._proposer.distributions)
        trial = self._stored.trial(number)
        if not trial.constraints:
            trial.set_constraint("flops", design.flops - self._plan.budget.flops)
        trial.set_user_attr("network", _about(design, design.architecture))
        candidates.tried.add(key := design.key)
        self._climbers[key], self._designs[key] = Climber(number, design.flops), design
        total = f" of {self._plan.trials}" if self._plan.trials else ""
        self._progress.detail = f"trial {len(self._climbers)}{total}"
        return key

    def _train(self, fingerprint: str) -> None:
        climber = self._climbers[fingerprint]
        climber.training = True
        self._trainings.start(self._job(fingerprint, self._rungs.lengths[len(climber.scores)]))

    def _job(self, key: str, images: int) -> Job:
        return self._plan.job(
            self._designs[key], images=images, keep_weights=images == self._plan.images
        )

    def _record(self, job: Job, outcome: Outcome) -> None:
        climber = self._climbers[job.design.key]
        climber.training = False
        trial: Trial = self._stored.trial(climber.number)
        elapsed = round(time.monotonic() - self._start, 2)
        finished = {
            "images": job.images,
            "seconds": outcome.seconds,
            "ended_at": elapsed,
            "failure": outcome.failure,
            "val_accuracy": None if outcome.failure else outcome.val_accuracy,
            "curve": outcome.curve,
        }
        if outcome.narrowed:
            architecture = self._store.trained_architecture(job, outcome)
            trial.set_user_attr("network", _about(job.design, architecture))
        earlier = trial.user_attrs.get("trainings", [])[: len(climber.scores)]
        trial.set_user_attr("trainings", [*earlier, finished])
        self._study.set_user_attr("seconds", elapsed)
        if outcome.failure == DIVERGED:
            self._end(climber, TrialState.FAIL)
            # Once some networks have trained, divergence is only something to learn from.
            if not any(other.scores for other in self._climbers.values()):
                self._failures.append(outcome.failure)
            return
        if outcome.failure:
            # The machine may be to blame, so the trial fails only once another is seen to work.
            # If the search stops before that, it gets a new chance.
            climber.ended = True
            self._unlucky.append(climber)
            self._failures.append(outcome.failure)
            return
        self._failures.clear()
        self._fail_the_unlucky()
        if job.images == self._plan.images:
            climber.scores.append(outcome.val_accuracy)
            self._end(climber, TrialState.COMPLETE)
            self._drop_beaten_weights()
        else:
            # After a short training, loss foretells the final ranking better than accuracy does.
            climber.scores.append(-outcome.val_loss)
            trial.set_user_attr("rung_scores", list(climber.scores))

    def _fail_the_unlucky(self) -> None:
        while self._unlucky:
            self._end(self._unlucky.pop(), TrialState.FAIL)

    def _drop_beaten_weights(self) -> None:
        """A trial that is off the front never returns to it, unless latency thins the front."""
        if self._plan.settings.budget.latency_ms:
            return
        trials = trial_records(self._study)
        numbers = {trial.number for trial in trials if trial.state == "complete"}
        numbers -= {trial.number for trial in pareto_front(trials)}
        beaten = {key for key, climber in self._climbers.items() if climber.number in numbers}
        for fingerprint in beaten - self._weightless:
            self._store.weights(self._job(fingerprint, self._plan.images)).unlink(missing_ok=True)
        self._weightless = beaten

    def _end(self, climber: Climber, state: TrialState) -> None:
        climber.ended = True
        flops = self._stored.trial(climber.number).user_attrs["network"]["flops"]
        values = [climber.scores[-1], flops] if state == TrialState.COMPLETE else None
        self._study.tell(climber.number, values, state)


def _about(design: Design, architecture: AnyArchitecture) -> dict[str, object]:
    """A trial's `network` attribute. `architecture` is what its latest training has made."""
    about = {"fingerprint": architecture.fingerprint, **cost(architecture)._asdict()}
    if narrowing := design.narrowing:
        about["start"] = design.architecture.fingerprint
        about["narrowing"] = {"widths": narrowing.widths, **narrowing.limits}
    return about
