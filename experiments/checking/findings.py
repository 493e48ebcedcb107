"""What a check has to say."""

from typing import Literal, NamedTuple, TypeAlias

Level: TypeAlias = Literal["ok", "warning", "problem"]
"""A problem would break or spoil a run."""


class Finding(NamedTuple):
    level: Level
    topic: str
    message: str


class Findings:
    """Keeps only the first finding about each `subject`, since a fault usually repeats on every step."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}

    def add(self, level: Level, topic: str, message: str, subject: str | None = None) -> None:
        self._found.setdefault((topic, subject or message), Finding(level, topic, message))

    def all_clear(self, topic: str, message: str) -> None:
        """Says so unless something is wrong with `topic`."""
        if not any(found.topic == topic and found.level != "ok" for found in self._found.values()):
            self.add("ok", topic, message)

    def listed(self) -> list[Finding]:
        """The gravest last, where a terminal shows them."""
        return sorted(self._found.values(), key=lambda found: ("ok", "warning", "problem").index(found.level))
