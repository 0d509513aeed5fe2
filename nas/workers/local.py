"""Workers as processes on this machine."""

import subprocess
import sys
from pathlib import Path

from nas.machine import cpu_cores


class LocalProcess(subprocess.Popen[bytes]):
    """A worker on this machine."""

    def is_alive(self) -> bool:
        return self.poll() is None

    def last_words(self) -> str:
        code = self.returncode
        return f"signal {-code}" if code < 0 else f"exit code {code}"


class LocalLauncher:
    """Starts each worker as a child process."""

    shares_devices = True
    poll_seconds = 0.01

    def __init__(self, devices: list[str]) -> None:
        self.devices = devices
        # Small networks keep one thread busy and no more, so cores are shared out.
        self.threads = max(1, cpu_cores() // len(devices))

    def start(self, mailbox: Path) -> LocalProcess:
        # A group of its own keeps Ctrl-C for the command to handle.
        command = [sys.executable, "-m", "nas.workers.worker", str(mailbox)]
        return LocalProcess(command, stdin=subprocess.PIPE, process_group=0)

    def stop(self, processes: list[LocalProcess]) -> None:
        for process in processes:
            process.kill()
        for process in processes:
            process.communicate()
