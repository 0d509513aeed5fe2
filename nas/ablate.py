"""The ablate command."""

from nas.command import run_command


def main(*arguments: str) -> None:
    """Train each variant of each claim on fresh seeds, and compare it with its control."""
    # Imported here, so that --help needs none of them.
    from nas.config.claims import read_claims
    from nas.config.settings import AblateSettings
    from nas.results.ablation import summarize_ablation
    from nas.run.config import located
    from nas.run.request import requested
    from nas.run.run import start_run
    from nas.run.setup import set_up
    from nas.study.ablation import Ablation
    from nas.study.recording import record_ablation

    settings = requested(AblateSettings, arguments, {})
    claims = read_claims(settings)
    settings = located(settings, f"ablate-{settings.family}")
    setup = set_up(settings, settings.family).with_flops()
    ablation = Ablation(settings, setup, claims)

    with start_run(setup.recording(tested={c.name: c.to_config() for c in claims})) as run:
        with run.executor() as executor:
            executor.prepare(ablation.typical)
            jobs = executor.rehearse(ablation.run)
            training = executor.expect("Training the variants", jobs)
            effort = f"{len(jobs)} trainings in {training}"
            run.announce(f"budget {setup.limits}", executor.hardware, effort)
            with training:
                variants = ablation.run(executor)
        print(summarize_ablation(record_ablation(run, claims, variants), run.folder))


if __name__ == "__main__":
    run_command("ablate", main)
