import zipfile

import pytest
from feeds import make_feed

from mergefeed.gtfs import zip_writer


@pytest.mark.parametrize("zip64_threshold", [0, 300, zip_writer.ZIP64_THRESHOLD_BYTES])
def test_zipfile_and_validator_read_written_zip(run, monkeypatch, zip64_threshold):
    monkeypatch.setattr(zip_writer, "ZIP64_THRESHOLD_BYTES", zip64_threshold)
    multi_chunk_content = b"".join(str(n**3).encode() for n in range(200_000))
    output = run(make_feed(**{"żuraw.bin": multi_chunk_content, "empty.md": b""}))
    assert output.files["żuraw.bin"] == multi_chunk_content
    assert output.get_active_trip_ids("01-01") == ["T"]
    with zipfile.ZipFile(output.path) as archive:
        uses_zip64 = any(member.extract_version == 45 for member in archive.infolist())
    assert uses_zip64 == (zip64_threshold < 1000)
    assert not output.get_validator_errors()
