"""How a server's start, or a command, fails."""

from trunkline.servicebus.errors import BusError


class UserError(Exception):
    """Something that the user can mend. It is printed as one line, and the exit status is 1."""


def describe(error: BaseException) -> str:
    if isinstance(error, ExceptionGroup):
        return describe(error.exceptions[0])
    if isinstance(error, UserError | BusError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error} (set TRUNKLINE_TRACEBACK=1 to see where)"
