"""What can go wrong, sorted by what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class WiaError(Exception):
    """A fault whose message is the whole story: it is shown without a traceback."""


class UserError(WiaError):
    """The user's to fix. A retry would fail the same way."""


class TransientError(WiaError):
    """Worth a retry. Nothing was published."""


class CommitUnknownError(WiaError):
    """The commit may or may not have landed. A retry looks in the destination's ledger first."""


class StaleError(TransientError):
    """What was extracted is gone or out of date, so the batch must be extracted again."""


class CancelledError(WiaError):
    """The run was stopped from outside and publishes nothing more."""


class TimedOutError(UserError):
    """The run passed `pipeline.timeout_seconds` and publishes nothing more."""


class DataError(UserError):
    """A file, row or value cannot be used as it is."""


@dataclass(frozen=True)
class Fault:
    """One thing wrong with a config: where, what, and how to mend it."""

    file: str
    line: int
    column: int
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}" if self.line else self.file
        return f"{place}: {self.cause}" + (f"\n  {self.fix}" if self.fix else "")


class ConfigError(UserError):
    """Every fault found in a config."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def printable(text: str) -> str:
    """The text with its control characters escaped, so that data cannot steer a terminal or hide in a page."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, else all of them."""
    names = sorted(known)
    if close := get_close_matches(word.lower(), names, n=1):
        return f"did you mean `{close[0]}`?"
    if not names:
        return "there is none to choose from"
    return "use one of: " + ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
