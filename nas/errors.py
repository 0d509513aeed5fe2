"""The error that commands show as one line, without a traceback, and helpers for messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Something the user can put right; the message says what."""


@contextmanager
def users_fault(prefix: str = "") -> Iterator[None]:
    """Show a ValueError, as `search_spaces` raises for bad input, as one line."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{prefix}{error}") from None


def some(names: list[str], most: int = 10) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def without_passwords(text: str) -> str:
    """The text with the password of any URL in it hidden, in either place where one can stand."""
    text = re.sub(r"(://[^:/@\s]*:).*@", r"\1***@", text)
    return re.sub(r"(?i)([?&;]\w*(?:password|passwd|pwd)=)[^&]*", r"\1***", text)
