"""Runs the merge of a source or of the region if it is stale, and records the publication."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path

from .._support import files
from .._support.formatting import format_count
from ..engine.gates import ServiceLossError
from ..engine.session import Session
from ..engine.stage import Stage, StageRecord
from ..errors import GateError
from ..gtfs.days import DayCounts
from ..gtfs.service_loss import count_days_left
from ..options import PipelineOptions
from ..report import FeedReport, Problem
from ..workspace.layout import MERGE_RECORD, STATE, RecordFile
from ..workspace.source_records import Publication, PublishedVersion, State


class Publisher:
    """Publishes one merged feed, or leaves the last one in place."""

    def __init__(
        self,
        session: Session,
        directory: Path,
        recover_publication: Callable[[], Publication | None],
    ) -> None:
        """`recover_publication` is called if `state.json` in `directory` has no publication."""
        self.state = RecordFile(session.workspace, directory / STATE, State)
        self.merge_record: StageRecord | None = None  # set once the merge is up to date
        self._session = session
        self._directory = directory
        self._recover_publication = recover_publication

    @property
    def publication(self) -> Publication | None:
        """What riders have now."""
        return self.state.value.published or self._recovered_publication

    @cached_property
    def _recovered_publication(self) -> Publication | None:
        return self._recover_publication()

    def get_stale_reasons(self, stage: Stage) -> list[str]:
        """Return why the merge `stage` must run. The list is empty if it is up to date."""
        options, record = self._session.options, stage.record
        if not record:
            return ["its record is missing" if self.publication else "nothing is published yet"]
        if reasons := stage.get_stale_reasons():
            return reasons
        if record.run_id == self._session.run_id:
            return []
        validation = record.result.validation
        if options.validate and (not validation or validation.unfinished):
            return ["it has not been validated"]
        return ["asked to run from the cache"] if options.from_cache else []

    def publish(
        self,
        stage: Stage,
        versions: Sequence[PublishedVersion],
        input_trips: DayCounts,
        needed_from: date | None = None,
    ) -> FeedReport:
        """Bring the outputs of `stage` up to date, and record that they are made of `versions`.

        Raises LossError or another GateError if a gate refuses the feed.
        """
        assert stage.gates
        if reasons := self.get_stale_reasons(stage):
            record = stage.run(reasons)
        else:
            assert stage.record
            record = stage.record
            result = record.result
            stage.gates.check_strict_mode(self._session.options, result.trips_per_day, result.gaps)
        self.merge_record = record
        publication = Publication(
            at=record.finished_at,
            versions=tuple(versions),
            needed_from=needed_from,
            input_trips=input_trips,
            output_trips=record.result.trips_per_day,
            outputs=record.result.outputs,
        )
        self.state.update(published=publication)
        return FeedReport.from_stage_record(record, stage.gates.today, reasons)

    def hold_feed(
        self, feed_label: str, loss: ServiceLossError, accept_flag: str | None
    ) -> Problem:
        """Return the problem to report for a feed that is held because of `loss`.

        Raises GateError if there is no last feed to leave in place, or with --strict.
        """
        message = f"{feed_label} is held back: it {loss}"
        outputs = self.publication.outputs if self.publication else None
        has_last_feed = outputs is not None and all(
            files.encode_path(path).exists() for path in outputs
        )
        if not has_last_feed or self._session.options.strict:
            raise GateError(f"{message}. If that is right, run again with --accept-loss") from None
        return Problem(kind="held", message=message, accept_with=accept_flag)

    def describe_last_feed(self, today: date) -> FeedReport:
        """Describe the feed that stays in place when no new one is published."""
        if record := StageRecord.read(self._directory / MERGE_RECORD):
            return FeedReport.from_stage_record(record, today, [])
        assert self.publication
        report = FeedReport.from_trip_counts(self.publication.output_trips, today)
        report.merged_at = self.publication.at
        report.outputs = list(self.publication.outputs)
        return report


def raise_if_strict(options: PipelineOptions, problems: Iterable[tuple[str, Problem]]) -> None:
    """With --strict, raise if anything is held or fell back. Each problem has its source's name."""
    messages = [
        f"{source_name}: {problem.message}" if source_name else problem.message
        for source_name, problem in problems
        if problem.kind in ("held", "fallback", "failed")
    ]
    if options.strict and messages:
        raise GateError(f"refused by --strict: {'; '.join(messages)}")


def find_expiry_problem(trips: DayCounts, today: date, expiry_days: int) -> Problem | None:
    """Return a problem if the service has ended, or ends within `expiry_days`."""
    if not trips:
        return Problem(kind="expired", message="there is no service: no trip is usable")
    days_left, last_day = count_days_left(trips, today), trips.find_days().last
    if not days_left:
        return Problem(kind="expired", message=f"no service is left: it ended on {last_day}")
    if days_left < expiry_days:
        message = f"the service ends on {last_day}, with {format_count(days_left, 'day')} left"
        return Problem(kind="expiring", message=message)
    return None
