"""The search loop: new trials and promotions, as fast as the workers take them."""

import time

from optuna import Trial
from optuna.trial import TrialState

from nas.results.progress import Progress
from nas.results.run_folder import RunFolder
from nas.study.candidates import Candidates
from nas.study.plan import Plan
from nas.study.proposals import Proposer
from nas.study.rungs import Climber
from nas.study.trainings import Trainings
from nas.training.job import Outcome
from search_spaces import cost


class Search:
    """Picks up wherever the run's study stands, and takes every trial to an end."""

    def __init__(
        self, plan: Plan, folder: RunFolder, trainings: Trainings, progress: Progress
    ) -> None:
        self._plan, self._folder, self._trainings = plan, folder, trainings
        self._progress = progress
        self._rungs = plan.rungs
        self._candidates = Candidates(plan.space, plan.dataset.task, plan.budget)
        self._study = folder.study
        self._proposer = Proposer(plan, self._study, self._candidates)
        self._climbers: dict[str, Climber] = {}
        self._restore()
        minutes = plan.settings.search.minutes
        self._start = time.monotonic() - self._study.user_attrs.get("seconds", 0)
        self._allowed = None if minutes is None else 60 * minutes
        if self._allowed is not None:
            progress.deadline = self._start + self._allowed
        self._drawing = True
        self.exhausted = False
        """Whether the space ran out of networks before the search ran out of trials."""

    def run(self) -> None:
        if self._study.user_attrs.get("finished"):
            return
        while True:
            while self._trainings.has_room and (fingerprint := self._next()):
                self._train(fingerprint)
            if not self._trainings.pending:
                break
            job, outcome = self._trainings.next_finished()
            self._record(job.architecture.fingerprint, job.images, outcome)
            for climber in self._rungs.hopeless(list(self._climbers.values())):
                self._end(climber, TrialState.PRUNED)
        for climber in self._climbers.values():
            if not climber.ended:
                self._end(climber, TrialState.PRUNED)
        self._study.set_user_attr("finished", True)

    def _restore(self) -> None:
        for trial in self._study.trials:
            ended = trial.state.is_finished()
            if (about := trial.user_attrs.get("network")) is None:
                if not ended:  # stopped while it was being drawn
                    self._study.tell(trial.number, state=TrialState.PRUNED)
                continue
            scores = [*trial.user_attrs.get("rung_scores", []), *(trial.values or [])[:1]]
            for images in self._rungs.lengths[: len(scores)]:
                self._progress.skip(self._progress.work(images, about["flops"]))
            self._climbers[about["fingerprint"]] = Climber(
                trial.number, about["flops"], scores, ended=ended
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
        owed = work[-1] * (self._plan.workers - 1)  # workers do not finish together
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
        architecture = candidates.realize(point)
        assert architecture is not None

        self._folder.store.put_architecture(architecture)
        self._folder.set_params(number, candidates.in_effect(point), self._proposer.distributions)
        fingerprint, (flops, params) = architecture.fingerprint, cost(architecture)
        trial = self._folder.trial(number)
        trial.set_constraint("flops", flops - self._plan.budget.flops)
        trial.set_user_attr(
            "network", {"fingerprint": fingerprint, "flops": flops, "params": params}
        )
        candidates.tried.add(fingerprint)
        self._climbers[fingerprint] = Climber(number, flops)
        total = f" of {self._plan.trials}" if self._plan.trials else ""
        self._progress.detail = f"trial {len(self._climbers)}{total}"
        return fingerprint

    def _train(self, fingerprint: str) -> None:
        climber = self._climbers[fingerprint]
        climber.training = True
        images = self._rungs.lengths[len(climber.scores)]
        architecture = self._folder.store.architecture(fingerprint)
        self._trainings.start(
            self._plan.job(architecture, images=images, keep_weights=images == self._plan.images)
        )

    def _record(self, fingerprint: str, images: int, outcome: Outcome) -> None:
        climber = self._climbers[fingerprint]
        climber.training = False
        trial: Trial = self._folder.trial(climber.number)
        finished = {"images": images, "seconds": outcome.seconds, "failure": outcome.failure}
        finished["val_accuracy"] = None if outcome.failure else outcome.val_accuracy
        earlier = trial.user_attrs.get("trainings", [])[: len(climber.scores)]
        trial.set_user_attr("trainings", [*earlier, finished])
        self._study.set_user_attr("seconds", time.monotonic() - self._start)
        if outcome.failure:
            self._end(climber, TrialState.FAIL)
        elif images == self._plan.images:
            climber.scores.append(outcome.val_accuracy)
            self._end(climber, TrialState.COMPLETE)
        else:
            # After a short training, loss foretells the final ranking better than accuracy does.
            climber.scores.append(-outcome.val_loss)
            trial.set_user_attr("rung_scores", list(climber.scores))

    def _end(self, climber: Climber, state: TrialState) -> None:
        climber.ended = True
        values = [climber.scores[-1], climber.flops] if state == TrialState.COMPLETE else None
        self._study.tell(climber.number, values, state)
