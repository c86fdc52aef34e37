"""The resource for ftp:// and ftps:// URLs."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from .base import RemoteResource, TemporaryError, Validators

_CHUNK_BYTES = 1 << 18


@dataclass(repr=False)
class FTPResource(RemoteResource):
    """A file on an FTP server, or the file names in a directory if `url` ends with a slash."""

    user: str | None = None
    password: str | None = None

    @property
    def identity(self) -> str:
        """A hash of the file's location. Validators apply only to the file that they came from."""
        parts = urlsplit(self.url)
        return hashlib.sha256(f"{parts.scheme}://{self.host}{parts.path}".encode()).hexdigest()

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        from . import ftp_session  # imported late, so that a run on local files does not load ssl

        path = ftp_session.decode_url_path(urlsplit(self.url).path)
        directory, _, file_name = path.removeprefix("/").rpartition("/")
        with ftp_session.open_connection(
            self.url,
            label=self.label,
            user=self.user,
            password=self.password,
            timeout=self.retries.timeout,
            ca_file=self.ca_file,
        ) as ftp:
            if directory:
                ftp.cwd(directory)
            ftp.voidcmd("TYPE I")
            size = mtime = None
            if file_name:
                size, mtime = ftp_session.fetch_size_and_mtime(ftp, file_name)
            # Servers use different time zones, so `mtime` is compared only for equality.
            token = f"{self.identity} {size} {mtime}"
            if mtime and previous.get("token") == token:
                return None
            with ftp.transfercmd(f"RETR {file_name}" if file_name else "NLST") as data_socket:
                self._write_chunks(iter(lambda: data_socket.recv(_CHUNK_BYTES), b""), to, size)
                # Without a clean TLS shutdown, the server reports a failed transfer.
                if hasattr(data_socket, "unwrap"):
                    data_socket.unwrap()
            ftp.voidresp()
        if size is not None and (received_size := to.stat().st_size) != size:
            raise TemporaryError(
                f"{self}: the download is truncated: expected {size:,} bytes, got {received_size:,}"
            )
        return {"token": token}
