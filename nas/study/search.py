"""The search loop: new trials and promotions, as fast as the workers take them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from optuna.trial import TrialState

from nas.errors import UserError
from nas.run.executor import Executor
from nas.run.exporting import export_untimed
from nas.run.folder import RESULTS
from nas.run.records import TrialRecord
from nas.run.run import Run
from nas.run.storage import StoredStudy
from nas.run.trials import network_attribute, pareto_front, stored_design, trial_records
from nas.study.plan import Plan
from nas.study.proposals import Proposer
from nas.study.recording import Recorder
from nas.study.rungs import Climber
from nas.training.job import DIVERGED, Design, Job, Outcome
from search_spaces import Architecture, Depthwise
from search_spaces.cost import input_shape, layers

_FAILURES_IN_A_ROW = 5


def best_so_far(run: Run) -> Callable[[Job], None]:
    """Keeps a training in `export/best`, unless that has the tested network of earlier results."""

    def keep(job: Job) -> None:
        if not (run.folder / RESULTS).exists():
            export_untimed(run, {"best": job})

    return keep


class Search:
    """Picks up wherever the run's study stands, and takes every trial to an end."""

    def __init__(
        self,
        plan: Plan,
        stored: StoredStudy,
        executor: Executor,
        recorder: Recorder | None = None,
        on_best: Callable[[Job], object] = lambda _: None,
        began: float | None = None,
    ) -> None:
        """`on_best` is told of each training that beats all before it, while it has its weights.

        `began` is the `time.monotonic` from which the search's minutes count, if not now.
        """
        self._plan, self._setup, self._rungs = plan, plan.setup, plan.rungs
        self._stored, self._study = stored, stored.optuna
        self._executor, self._store, self._recorder = executor, executor.store, recorder
        self._candidates = plan.candidates()
        self._proposer = Proposer(plan, stored, self._candidates)
        self._climbers: dict[str, Climber] = {}
        self._designs: dict[str, Design] = {}
        """Like `_climbers`, by the design's key."""
        self._restore()
        typical = plan.typical(plan.mean_flops)
        self._typical = [self._setup.job(typical, images=n) for n in self._rungs.lengths]
        self._start = (began or time.monotonic()) - self._study.user_attrs.get("seconds", 0)
        self._on_best = on_best
        self._best = max((trial.score for trial in trial_records(self._study)), default=-1.0)
        self._is_drawing = True
        self._failures: list[str] = []
        self._failed_on_fault: list[Climber] = []
        self._weights_deleted: set[str] = set()

    def expected_jobs(self) -> list[Job] | None:
        """Stand-ins for the trainings that are still to come. None if only time ends them."""
        return self._jobs_owed(self._plan.trials) if self._plan.trials else None

    @property
    def minutes_left(self) -> float | None:
        minutes = self._plan.minutes
        return minutes and max(0, minutes - (time.monotonic() - self._start) / 60)

    def run(self) -> list[TrialRecord]:
        """Search until the trials or the minutes are spent, and return all trials."""
        effort = [self._plan.trials, self._plan.minutes]
        if self._study.user_attrs.get("finished") != effort:
            self._search()
            self._study.set_user_attr("finished", effort)
        if self._recorder and not (self._setup.folder / RESULTS).exists():
            self._recorder.update(self._study, now=True)
        return self._with_latency_confirmed(trial_records(self._study))

    def front_jobs(self, trials: Sequence[TrialRecord]) -> dict[str, Job]:
        """The trainings that earned the front its places, by the names of their exports."""
        return {
            f"trial_{t.number}": self._job(stored_design(self._store, t), self._setup.images)
            for t in pareto_front(trials)
        }

    def _search(self) -> None:
        while True:
            for climber in self._rungs.hopeless(list(self._climbers.values())):
                self._end(climber, TrialState.PRUNED)
            while self._executor.has_room and (key := self._next()):
                climber = self._climbers[key]
                climber.training = True
                images = self._rungs.lengths[len(climber.scores)]
                self._executor.start(self._job(self._designs[key], images))
            if not self._executor.pending:
                break
            for job, outcome in self._executor.finished():
                self._record(job, outcome)
            if self._recorder:
                self._recorder.update(self._study)
            if len(self._failures) >= max(_FAILURES_IN_A_ROW, len(self._setup.workplace.devices)):
                raise self._failure()
        if not self._has_complete_trial:
            raise self._failure()
        self._fail_those_with_faults()
        for climber in self._climbers.values():
            if not climber.ended:
                self._end(climber, TrialState.PRUNED)

    def _with_latency_confirmed(self, trials: list[TrialRecord]) -> list[TrialRecord]:
        """Now that nothing trains, time the finalists properly, and mark those over the limit."""
        latencies, limit = self._setup.latencies, self._setup.limits.latency_ms
        if limit is None:
            return trials
        finalists = (trial for trial in trials if trial.state == "complete")
        latencies.measure(self._store.architecture(trial.fingerprint) for trial in finalists)
        marked = [
            replace(t, too_slow=latencies.known.get(t.fingerprint, 0) > limit) for t in trials
        ]
        if not pareto_front(marked):
            raise UserError(
                f"every finalist turned out slower than budget.latency_ms={limit:g}; "
                "repeat the command with more search.trials"
            )
        return marked

    def _failure(self) -> UserError:
        """The error for a search in which nothing works."""
        trainings = (
            t for trial in self._study.trials for t in trial.user_attrs.get("trainings", [])
        )
        reason = next(iter(self._failures or (t["failure"] for t in trainings if t["failure"])))
        advice = f"see {self._setup.folder / 'faults.log'}"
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
            self._designs[design.key] = design
            self._climbers[design.key] = Climber(
                trial.number,
                design.flops,
                scores,
                ended=trial.state.is_finished(),
                kind=_kind(design),
            )
        self._candidates.tried.update(self._climbers)

    def _next(self) -> str | None:
        """The key of the design to train next."""
        for key, climber in self._climbers.items():
            if not (climber.scores or climber.training or climber.ended):
                return key
        share = self._share_done()
        self._is_drawing &= share < 1
        climbers = list(self._climbers.values())
        if chosen := self._rungs.promotion(climbers, share if self._is_drawing else 1):
            return next(key for key, climber in self._climbers.items() if climber is chosen)
        if not self._is_drawing:
            return None
        if (drawn := self._draw()) is None:
            self._is_drawing = False
            print(f"The space has no other network within the budget: {len(climbers)} were tried.")
        return drawn or self._next()

    def _share_done(self) -> float:
        count, trials, minutes = len(self._climbers), self._plan.trials, self._plan.minutes
        share = count / trials if trials else 0.0
        if minutes is None or count < len(self._rungs.bands):
            return share
        # Stop drawing while there is still time for the promotions that the trials have earned.
        waiting = [self._typical[-1]] * (len(self._setup.workplace.devices) - 1)  # for the last job
        needed = self._executor.seconds_for([*self._jobs_owed(count + 1), *waiting])
        return max(share, (time.monotonic() - self._start + needed) / (60 * minutes))

    def _jobs_owed(self, trials: int) -> list[Job]:
        """Stand-ins for the trainings that a search of this many trials has not yet had."""
        owed = []
        for rung, expected in enumerate(self._rungs.trainings(trials)):
            finished = sum(len(climber.scores) > rung for climber in self._climbers.values())
            owed += [self._typical[rung]] * (expected - finished)
        return owed

    def _draw(self) -> str | None:
        """Start a trial, and return its design's key."""
        if (proposal := self._proposer.ask()) is None:
            return None
        (number, point), candidates = proposal, self._candidates
        design = candidates.realize(point)
        assert design is not None

        self._store.put_architecture(design.architecture)
        self._stored.set_params(number, candidates.in_effect(point), self._proposer.distributions)
        trial = self._stored.trial(number)
        if not trial.constraints:
            trial.set_constraint("flops", design.flops - self._plan.flops)
        trial.set_user_attr("network", network_attribute(design, design.architecture))
        candidates.tried.add(key := design.key)
        self._climbers[key] = Climber(number, design.flops, kind=_kind(design))
        self._designs[key] = design
        total = f" of {self._plan.trials}" if self._plan.trials else ""
        self._executor.progress.detail = f"trial {len(self._climbers)}{total}"
        return key

    def _job(self, design: Design, images: int) -> Job:
        """Until a trial is complete, a short training may be the best so far."""
        is_kept = images == self._setup.images or not self._has_complete_trial
        return self._setup.job(design, images=images, keep_weights=is_kept)

    @property
    def _has_complete_trial(self) -> bool:
        return any(len(c.scores) == len(self._rungs.lengths) for c in self._climbers.values())

    def _record(self, job: Job, outcome: Outcome) -> None:
        climber = self._climbers[job.design.key]
        climber.training = False
        trial = self._stored.trial(climber.number)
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
            trial.set_user_attr("network", network_attribute(job.design, architecture))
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
            self._failed_on_fault.append(climber)
            self._failures.append(outcome.failure)
            return
        self._failures.clear()
        self._fail_those_with_faults()
        self._stored.report(climber.number, job.images, outcome.val_accuracy)
        if outcome.val_accuracy > self._best and self._store.weights(job).exists():
            self._best = outcome.val_accuracy
            self._on_best(job)
        if job.images == self._setup.images:
            climber.scores.append(outcome.val_accuracy)
            self._end(climber, TrialState.COMPLETE)
            self._drop_beaten_weights()
        else:
            # After a short training, loss foretells the final ranking better than accuracy does.
            climber.scores.append(-outcome.val_loss)
            trial.set_user_attr("rung_scores", list(climber.scores))
            self._executor.drop_weights_of([job])

    def _fail_those_with_faults(self) -> None:
        while self._failed_on_fault:
            self._end(self._failed_on_fault.pop(), TrialState.FAIL)

    def _drop_beaten_weights(self) -> None:
        """A trial that is off the front never returns to it, unless latency thins the front."""
        if self._setup.limits.latency_ms:
            return
        trials = trial_records(self._study)
        beaten = {trial.number for trial in trials if trial.state == "complete"}
        beaten -= {trial.number for trial in pareto_front(trials)}
        keys = {key for key, climber in self._climbers.items() if climber.number in beaten}
        self._executor.drop_weights_of(
            self._job(self._designs[key], self._setup.images)
            for key in keys - self._weights_deleted
        )
        self._weights_deleted = keys

    def _end(self, climber: Climber, state: TrialState) -> None:
        climber.ended = True
        flops = self._stored.trial(climber.number).user_attrs["network"]["flops"]
        values = [climber.scores[-1], flops] if state == TrialState.COMPLETE else None
        self._study.tell(climber.number, values, state)


def _kind(design: Design) -> tuple[bool, int | None]:
    """Depthwise layers and a high resolution both show their lead late."""
    tree = design.architecture
    assert isinstance(tree, Architecture)
    nodes = (node for node, _ in layers(tree.blocks, input_shape(tree)))
    return any(isinstance(node, Depthwise) for node in nodes), tree.resize
