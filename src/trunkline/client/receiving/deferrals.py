"""Which namespace has a deferred message. Its number does not tell: all use the same numbers."""

from trunkline.client.receiving.source import Source


class Deferrals:
    def __init__(self) -> None:
        # By sequence number, the key of the copy that each namespace has under it.
        self._keys: dict[int | None, dict[Source, bytes | None]] = {}

    def add(self, number: int | None, source: Source, key: bytes | None) -> None:
        self._keys.setdefault(number, {})[source] = key

    def forget(self, number: int | None, source: Source) -> None:
        keys = self._keys.get(number, {})
        keys.pop(source, None)
        if not keys:
            self._keys.pop(number, None)

    def source_of(self, number: int) -> Source:
        """Raises unless exactly one message, in any number of copies, was deferred under it."""
        keys = self._keys.get(number, {})
        if len({key or source for source, key in keys.items()}) != 1:
            raise ValueError(
                f"Each namespace numbers its own messages: say which one has {number},"
                " with namespace=. namespace_of(message) gives it."
            )
        return min(keys, key=lambda source: not source.up)
