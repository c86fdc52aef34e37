"""Adds the publisher attribution that a feed's catalog entry requires."""

from dataclasses import dataclass

from .base import BuiltInTask, TaskRuntime


@dataclass
class AddAttribution(BuiltInTask):
    """Adds a row to attributions.txt. An empty `organization` defaults to the first agency_name."""

    organization: str
    license_name: str
    url: str

    def execute(self, r: TaskRuntime) -> None:
        name = self.organization or r.db.execute("SELECT min(agency_name) FROM agency").column()[0]
        if self.license_name and self.license_name not in (name or ""):
            name = f"{name} ({self.license_name})" if name else self.license_name
        is_http_url = self.url.startswith(("http://", "https://"))
        if name:
            r.db.execute(
                """INSERT INTO attributions (organization_name, attribution_url, is_producer)
                   VALUES (?, ?, 1)""",
                [name, self.url if is_http_url else None],
            )
