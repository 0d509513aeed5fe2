"""The error that commands show as one line, without a traceback."""


class UserError(ValueError):
    """Something the user can put right; the message says what."""


def some(names: list[str], most: int = 10) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
