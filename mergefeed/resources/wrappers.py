"""Resources that wrap another resource."""

import logging
import shutil
import time
import zipfile
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from .._support import files
from ..errors import DataError, FetchError
from ..gtfs import archive
from .base import Resource, Retries, Validators
from .fetcher import Fetcher

logger = logging.getLogger("mergefeed")

# The validator keys that a TimeLimitedResource needs. Unlike other validators, they never expire.
TIME_LIMIT_KEYS = ("asked", "asked_at", "member")
_MAX_MEMBERS_IN_MESSAGE = 9


@dataclass
class _Wrapper:
    """Forwards the optional attributes of a resource to the wrapped `resource`."""

    resource: Resource

    def __getattr__(self, name: str) -> Any:
        if name in ("host", "retries", "identity", "path"):
            return getattr(self.resource, name)
        raise AttributeError(name)


@dataclass
class ZippedResource(_Wrapper):
    """One member of an archive, or one of its directories repacked as a zip.

    `member` can be omitted if the archive has only one.
    """

    member: str | None = None

    def __repr__(self) -> str:
        return f"{self.resource!r}#{self.member or ''}"

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        archive_path = to.with_name(to.name + ".outer")
        files.remove_path(archive_path)
        is_same_member = previous.get("member") == str(self.member)
        validators = self.resource.fetch(archive_path, previous if is_same_member else {})
        if validators is None or not archive_path.exists():
            return validators
        try:
            with archive.open_files(archive_path) as openers:
                self._extract_member(openers, to)
        except DataError as error:
            raise FetchError(f"{self.resource!r}: {error}") from None
        files.remove_path(archive_path)
        return {**validators, "member": str(self.member)}

    def _extract_member(self, openers: dict[str, archive.Opener], to: Path) -> None:
        member = (self.member or "").strip("/")
        if member in openers or (not member and len(openers) == 1):
            with openers[member or min(openers)]() as content, to.open("wb") as output_file:
                shutil.copyfileobj(content, output_file)
            return
        directory_members = [name for name in openers if name.startswith(f"{member}/")]
        if not directory_members:
            problem = f"has no member {member}" if member else "has several members"
            choices = ", ".join(list(openers)[:_MAX_MEMBERS_IN_MESSAGE])
            raise FetchError(f"{self.resource!r} {problem}; set member to one of: {choices}")
        with zipfile.ZipFile(to, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output_zip:
            for name in directory_members:
                relative_name = name.removeprefix(f"{member}/")
                with (
                    openers[name]() as content,
                    output_zip.open(relative_name, "w", force_zip64=True) as output_file,
                ):
                    shutil.copyfileobj(content, output_file)


@dataclass
class TimeLimitedResource(_Wrapper):
    """Fetches the wrapped resource at most once per `interval`."""

    interval: timedelta

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        now = time.time()
        # The interval applies per identity, so a changed URL is fetched immediately.
        identity = getattr(self, "identity", type(self.resource).__name__)
        age_seconds = now - float(previous.get("asked_at", 0))
        is_recent = 0 <= age_seconds < self.interval.total_seconds()
        if previous.get("asked") == identity and is_recent:
            return None
        validators = self.resource.fetch(to, previous)
        current = previous if validators is None else validators
        return {**current, "asked": identity, "asked_at": str(now)}


@dataclass
class FixedResource(TimeLimitedResource):
    """Immutable content, which is fetched only once. `identity` is its id in a catalogue."""

    interval: timedelta = timedelta.max
    identity: str = ""

    def __repr__(self) -> str:
        return repr(self.resource)


@dataclass
class FallbackResource(_Wrapper):
    """Fetches `fallback` after all attempts to fetch the wrapped resource have failed."""

    fallback: Resource

    @property
    def retries(self) -> Retries:
        """One attempt with twice the deadline, because `fetch` retries each resource itself."""
        primary_retries: Retries = getattr(self.resource, "retries", Retries())
        return replace(primary_retries, attempts=1, deadline=2 * primary_retries.deadline)

    def __repr__(self) -> str:
        return repr(self.resource)

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        try:
            validators = Fetcher().fetch(self.resource, to, previous)
            if to.is_file() and archive.is_html_file(to):
                raise FetchError(f"{self} returned an HTML page instead of the file")
        except FetchError as error:
            logger.warning("%s; trying the fallback URL %r", error, self.fallback)
            return Fetcher().fetch(self.fallback, to, previous)
        return validators
