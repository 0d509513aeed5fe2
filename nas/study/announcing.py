"""A search's plan line, with the time that each of its two phases will take."""

from nas.run.executor import Executor
from nas.run.progress import Phase
from nas.run.run import Run
from nas.run.storage import StoredStudy
from nas.study.augmenting import probes
from nas.study.comparison import Comparison
from nas.study.plan import Plan
from nas.study.search import Search


def announce_search(
    plan: Plan, run: Run, study: StoredStudy, executor: Executor
) -> tuple[Phase, Phase]:
    """Print the line, and return the phases of searching and of comparing."""
    comparison = Comparison(plan, plan.setup.images) if plan.is_compared else None
    executor.prepare(plan.setup.job(plan.typical(plan.flops)))
    search = Search(plan, study, executor)
    if (jobs := search.expected_jobs()) is not None:
        jobs += executor.rehearse(lambda rehearsal: rehearsal.run_all(probes(plan).values()))
    searching = executor.expect("Searching", jobs, search.minutes_left)
    comparing = executor.expect(
        "Comparing", comparison.expected_jobs(executor) if comparison else []
    )

    effort = f"{plan.trials} trials in" if plan.trials else "search for"
    then = f"then {comparing} to compare" if comparison else "with no comparison"
    budget, times = f"budget {plan.setup.limits}", f"{effort} {searching}, {then}"
    run.announce(budget, plan.describe_start(), executor.hardware, times)
    return searching, comparing
