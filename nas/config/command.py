"""What every command shares: help, settings, and errors as one line."""

import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from nas.errors import UserError

if TYPE_CHECKING:
    from nas.config.settings import Settings


def run_command(main: Callable[["Settings"], None], usage: str) -> None:
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        print(usage.strip())
        return

    from nas.config.compose import compose_config
    from nas.config.settings import validate

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main(validate(compose_config(arguments)))
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as interruption:
        print(f"\nStopped. {interruption}".rstrip(), file=sys.stderr)
        sys.exit(130)
