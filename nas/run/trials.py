"""A search's trials: what the study keeps of each, their records, and the front among them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from nas.run.records import TrialRecord
from nas.training.job import Design
from nas.training.narrowing.schedule import Narrowing
from nas.training.store import Store
from search_spaces import AnyArchitecture, cost

if TYPE_CHECKING:
    from optuna import Study


def network_facts(architecture: AnyArchitecture) -> dict[str, Any]:
    """The fields of a `NetworkRecord` that need no measurement."""
    facts = {"fingerprint": architecture.fingerprint, **cost(architecture)._asdict()}
    return facts | ({"size": architecture.resize} if architecture.resize else {})


def network_attribute(design: Design, architecture: AnyArchitecture) -> dict[str, object]:
    """A trial's `network` in the study. `architecture` is what its latest training has made."""
    about = network_facts(architecture)
    if narrowing := design.narrowing:
        about["start"] = design.architecture.fingerprint
        about["narrowing"] = {"widths": narrowing.widths, **narrowing.limits}
    return about


def stored_design(store: Store, trial: TrialRecord | Mapping[str, Any]) -> Design:
    """What a trial trains, from its record or its `network_attribute`."""
    about = vars(trial) if isinstance(trial, TrialRecord) else trial
    if narrowing := about.get("narrowing"):
        return Design(store.architecture(about["start"]), Narrowing(**narrowing))
    return Design(store.architecture(about["fingerprint"]))


def trial_records(study: Study) -> list[TrialRecord]:
    """Those of the trials that have ended at least one training."""
    return [
        TrialRecord(
            number=trial.number,
            state=trial.state.name.lower(),
            **trial.user_attrs["network"],
            **trainings[-1] | {"seconds": sum(training["seconds"] for training in trainings)},
            knobs=trial.params,
            first_score=trainings[0]["val_accuracy"],
        )
        for trial in study.get_trials(deepcopy=False)
        if (trainings := trial.user_attrs.get("trainings"))
    ]


def pareto_front(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The fully trained trials that beat every cheaper one, cheapest first."""
    complete = (trial for trial in trials if trial.state == "complete" and not trial.too_slow)
    front: list[TrialRecord] = []
    for trial in sorted(complete, key=lambda trial: (trial.flops, -trial.score, trial.number)):
        if not front or trial.score > front[-1].score:
            front.append(trial)
    return front


def best_within(trials: Iterable[TrialRecord], flops: int) -> TrialRecord | None:
    front = pareto_front(trial for trial in trials if trial.flops <= flops)
    return front[-1] if front else None
