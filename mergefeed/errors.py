"""The exceptions that mergefeed raises deliberately. Their messages are written for users."""

from collections.abc import Iterable

from ._support import secrets


class MergefeedError(Exception):
    """The base class of mergefeed's errors. Each argument is the message of one problem."""

    def __init__(self, *problems: object) -> None:
        super().__init__(*(secrets.mask(str(problem)) for problem in problems))
        self.remedy = ""

    def __str__(self) -> str:
        heading = [] if len(self.args) == 1 else [f"{len(self.args)} problems:"]
        return "\n  ".join([*heading, *self.args, *filter(None, [self.remedy])])

    @property
    def problems(self) -> tuple[str, ...]:
        return self.args

    @classmethod
    def raise_if_any(cls, problems: Iterable[str], remedy: str = "") -> None:
        """Raise one error that lists all `problems` and then `remedy`, unless there are none."""
        if messages := list(problems):
            error = cls(*messages)
            error.remedy = remedy
            raise error


class ConfigError(MergefeedError):
    """The configuration or an argument is invalid."""


class DataError(MergefeedError):
    """The data is invalid or ambiguous."""


class LimitError(DataError):
    """An input exceeds one of the documented size limits."""


class FetchError(MergefeedError):
    """A listing or a resource could not be fetched."""


class NotOffered(FetchError):
    """A provider lists a version that is permanently unavailable to this user."""


class BuildError(MergefeedError):
    """Versions could not be built. The message names each one and its cause."""


class WorkspaceError(MergefeedError):
    """The workspace is locked or unreadable, or cannot be used by this release."""


class GateError(MergefeedError):
    """A gate prevented the feed from being published."""


class InputNotModified(MergefeedError):
    """The output is up to date: there is nothing to do."""
