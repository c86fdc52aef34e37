"""Runs gtfs-guru on one feed, in a child process, and prints its notices grouped by code."""

import json
import sys
from typing import Any

import gtfs_guru


def main() -> None:
    path, today = json.load(sys.stdin)
    notices_by_code: dict[str, dict[str, Any]] = {}
    for notice in gtfs_guru.validate(path, date=today).notices:
        if notice.code not in notices_by_code:
            has_location = notice.file and notice.row
            notices_by_code[notice.code] = {
                "code": notice.code,
                "severity": notice.severity.lower(),
                "count": 0,
                "example": f"{notice.file} line {notice.row}" if has_location else notice.message,
            }
        notices_by_code[notice.code]["count"] += 1
    json.dump([notices_by_code[code] for code in sorted(notices_by_code)], sys.stdout)
