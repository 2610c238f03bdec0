"""A template's values, which are JSON's, and the limits on what is done with them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from trunkline.servicebus.errors import BusError, Fault
from trunkline.topology.declarations import mistake
from trunkline.topology.leniency import JsonObject

TEMPLATE_BYTES_MAX = 4 * 1024 * 1024
EXPRESSION_CHARS_MAX = 24_576
COPIES_MAX = 800  # in one loop
RANGE_MAX = 10_000
RESOURCES_MAX = 20_000
MODULE_DEPTH_MAX = 10
NAME_CHARS_MAX = 1000  # of a resource's type, name or group
DEPTH_MAX = 128  # of objects, expressions and references to one another, together
TEXT_CHARS_MAX = 1024 * 1024
WORK_MAX = 3_000_000  # values made or looked at. 16 characters of a text count as one
CPU_S_MAX = 30  # steps bound memory, but some are far slower than others
_SPENDS_UNTIMED = 64

MISSING: Any = object()
_TYPE_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
    type(None): "null",
}


class PlacedError(BusError):
    """It already says where in the template it arose."""


class LimitError(BusError):
    """Unlike a mistake, it ends the evaluation even if its value is never needed."""

    def __init__(self, description: str) -> None:
        super().__init__(Fault.ARGUMENT, description)


class _PlacedLimitError(LimitError, PlacedError):
    pass


class Failed:
    """A member of an object or array that could not be evaluated. Only its use is an error.

    Templates pass around objects with a queue's name beside another service's secret.
    """

    def __init__(self, error: BusError) -> None:
        # Not the error itself, whose traceback holds every frame.
        self.description = error.description
        self._kind = PlacedError if isinstance(error, PlacedError) else BusError

    def fail(self) -> NoReturn:
        raise self._kind(Fault.ARGUMENT, self.description)


class Budget:
    """For one evaluation, on one thread."""

    def __init__(self) -> None:
        self._work = self._spends = 0
        self._began_s = time.thread_time()
        self.depth = 0

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > WORK_MAX:
            raise LimitError(f"the template takes more than {WORK_MAX:,} steps to evaluate.")
        self._spends += 1
        if self._spends % _SPENDS_UNTIMED == 0 and time.thread_time() - self._began_s > CPU_S_MAX:
            raise LimitError(f"the template takes more than {CPU_S_MAX} seconds to evaluate.")

    def attempt(self, find: Callable[[], Any], where: str) -> Any:
        """Its value, or `Failed`."""
        try:
            return find()
        except LimitError:
            raise
        except BusError as error:
            failed = Failed(placed(error, where))
        self.spend(32 + len(failed.description) // 16)
        return failed

    def touch(self, value: object) -> None:
        """Pays for going over a value, but not into its members."""
        if isinstance(value, str):
            check_length(len(value))
            self.spend(len(value) // 16)
        elif isinstance(value, list | dict):
            self.spend(len(value))

    def whole(self, value: Any, depth: int = 0) -> Any:
        """Pays for going through all of a value, and raises if any of it failed."""
        if depth > DEPTH_MAX:
            raise too_deep()
        self.touch(usable(value))
        if isinstance(value, dict):
            self.spend(sum(map(len, value)) // 16)
        if isinstance(value, list | dict):
            for member in value.values() if isinstance(value, dict) else value:
                self.whole(member, depth + 1)
        return value

    def member(self, container: dict[str, Any], name: str, default: Any = MISSING) -> Any:
        """As `member`, paying for a search."""
        if name not in container and not isinstance(container, JsonObject):
            self.spend((len(container) + len(name)) // 8)
        return member(container, name, default)


def placed(error: BusError, where: str) -> BusError:
    """The innermost place is the one to mend, so an error keeps the first that it is given."""
    if isinstance(error, PlacedError):
        return error
    description = f"{where}: {error.description}"
    if isinstance(error, LimitError):
        return _PlacedLimitError(description)
    return PlacedError(error.fault, description)


@contextmanager
def at(where: str) -> Iterator[None]:
    try:
        yield
    except BusError as error:
        raise placed(error, where) from None
    except RecursionError:
        raise placed(too_deep(), where) from None


def member(container: dict[str, Any], name: str, default: Any = None) -> Any:
    """Names ignore case throughout Resource Manager."""
    if name in container:
        return usable(container[name])
    lower = name.lower()
    if isinstance(container, JsonObject):  # it is searched again for each copy of a loop
        return container.by_lower_case.get(lower, default)
    return usable(next((v for key, v in container.items() if key.lower() == lower), default))


def usable(value: Any) -> Any:
    if isinstance(value, Failed):
        value.fail()
    return value


def expect(value: Any, *kinds: type) -> Any:
    """No error shows a value, which may be a secure parameter's."""
    kind = dict if isinstance(usable(value), dict) else type(value)
    if kind not in kinds:
        wanted = " or ".join(_TYPE_NAMES[each] for each in kinds)
        raise mistake(f"expected {wanted}, not {_TYPE_NAMES.get(kind, 'a lambda')}.")
    return value


def check_length(chars: int) -> None:
    if chars > TEXT_CHARS_MAX:
        raise LimitError(f"a string has more than {TEXT_CHARS_MAX:,} characters.")


def short(name: Any) -> str:
    """A type, name or group, which many ids and places repeat."""
    if len(expect(name, str)) > NAME_CHARS_MAX:
        raise LimitError(f"a type or name has more than {NAME_CHARS_MAX:,} characters.")
    return str(name)


def too_deep() -> LimitError:
    return LimitError(f"values and expressions are nested more than {DEPTH_MAX} deep.")
