"""Workers as Slurm jobs, through submitit."""

import getpass
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nas.errors import UserError
from nas.workers.launcher import LauncherSettings
from nas.workers.worker import serve

if TYPE_CHECKING:
    from submitit import Job

_LOG_LINES = 30
_QUEUE_SECONDS = 10  # between questions to the controller, which a whole cluster shares
# Each of these options of sbatch takes the place of our own request. Slurm refuses both together.
_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_GPUS = {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def check_slurm(settings: LauncherSettings) -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise UserError('launcher=slurm needs submitit: pip install ".[slurm]"') from None
    if settings.cluster == "slurm" and not shutil.which("sbatch"):
        raise UserError("launcher=slurm: there is no sbatch here; run on a cluster's login node")


def _serve_with_gpus(visible: str, mailbox: str) -> None:
    """Submitit's local executor hides every GPU."""
    os.environ[_VISIBLE] = visible
    serve(mailbox)


class SlurmLauncher:
    """Submits each worker as a Slurm job."""

    shares_devices = False
    poll_seconds = 0.2

    def __init__(self, settings: LauncherSettings, devices: list[str]) -> None:
        self.devices, self.threads, self._settings = devices, settings.cpus, settings
        self._queued: set[str] = set()
        self._asked = -math.inf

    def start(self, mailbox: Path) -> SlurmJob:
        import submitit
        from submitit.core.utils import FailedJobError

        options = self._settings
        sbatch = {name.replace("_", "-"): value for name, value in options.sbatch.items()}
        executor = submitit.AutoExecutor(mailbox, cluster=options.cluster)
        executor.update_parameters(
            name="inception-nas",
            timeout_min=options.minutes,
            cpus_per_task=options.cpus,
            mem_gb=None if sbatch.keys() & _MEMORY else options.memory_gb,
            stderr_to_stdout=True,
            slurm_partition=options.partition,
            slurm_account=options.account,
            slurm_gres="gpu:1" if options.gpus and not sbatch.keys() & _GPUS else None,
            # The pool replaces a lost worker itself; a requeued one would come on top.
            slurm_additional_parameters={
                name: value
                for name, value in ({"no-requeue": True} | sbatch).items()
                if value is not None and value is not False
            },
        )
        work: Callable[[str], None] = serve
        if options.cluster == "local" and options.gpus:
            work = partial(_serve_with_gpus, os.environ.get(_VISIBLE, "0"))
        try:
            # This process may be a Slurm job itself, and its variables would mislead the new one.
            own = {k: v for k, v in os.environ.items() if k.startswith(("SLURM_CONF", "SBATCH_"))}
            with submitit.helpers.clean_env():
                os.environ.update(own)
                job = executor.submit(work, str(mailbox))
        except FailedJobError as error:
            reason = " ".join(str(error).split())
            raise UserError(f"Slurm refused a worker: {reason}") from None
        self._queued.add(job.job_id)
        return SlurmJob(job, self)

    def stop(self, processes: list[SlurmJob]) -> None:
        if self._settings.cluster == "local":
            for process in processes:
                process.job.cancel(check=False)
        elif processes:
            subprocess.run(["scancel", "--quiet", *(p.job.job_id for p in processes)], check=False)

    def holds(self, job: Job[None]) -> bool:
        """Submitit would ask sacct, which many clusters lack, and at times only after minutes."""
        if self._settings.cluster == "local":
            return not job.done()
        if time.monotonic() - self._asked > _QUEUE_SECONDS:
            command = ["squeue", "--noheader", "--all", "--format=%i", "--user", getpass.getuser()]
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
            self._asked = time.monotonic()
            if answer.returncode == 0:  # a controller that does not answer has ended no job
                self._queued = set(answer.stdout.split())
        return job.job_id in self._queued


class SlurmJob:
    """A worker in Slurm's queue or on a node."""

    def __init__(self, job: Job[None], launcher: SlurmLauncher) -> None:
        self.job, self._launcher = job, launcher

    def is_alive(self) -> bool:
        return self._launcher.holds(self.job)

    def last_words(self) -> str:
        lines = (self.job.stdout() or "").splitlines()[-_LOG_LINES:]
        return "\n".join([f"Slurm job {self.job.job_id}", *lines, ""])
