"""Opens FTP and FTPS connections, with workarounds for common servers.

This module imports `ftplib` and `ssl`, so import it only when a connection is about to be opened.
"""

import ftplib
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from .._support import secrets
from ..errors import FetchError
from . import tls
from .base import TemporaryError

# Servers send file names and banners in any encoding. Latin-1 maps each byte to one character.
_WIRE_ENCODING = "latin-1"
_DEFAULT_PORT = 21
_IMPLICIT_TLS_PORT = 990
# At its connection limit, ProFTPD rejects a login with the reply code of a wrong password.
_BUSY_REPLY_PATTERN = re.compile("too many|maximum number|connection limit", re.I)


def decode_url_path(path: str) -> str:
    """Return the path of a URL as ftplib must send it, with one character for each byte."""
    return unquote(quote(path, safe="%/"), _WIRE_ENCODING)


class _SecureFTP(ftplib.FTP_TLS):
    def connect_implicit_tls(self, host: str, port: int, timeout: float) -> None:
        """Connect to a server that expects TLS from the first byte, without AUTH TLS."""
        self.host, self.port, self.timeout = host, port, timeout
        plain_socket = socket.create_connection((host, port), timeout)
        self.sock = self.context.wrap_socket(plain_socket, server_hostname=host)
        self.af = self.sock.family
        self.file = self.sock.makefile("r", encoding=self.encoding)
        self.welcome = self.getresp()

    def ntransfercmd(
        self, cmd: str, rest: int | str | None = None
    ) -> tuple[socket.socket, int | None]:
        """Open a data connection that reuses the control connection's TLS session.

        vsftpd and other servers require the reuse.
        """
        plain_socket, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        tls_socket = self.context.wrap_socket(
            plain_socket, server_hostname=self.host, session=self.sock.session
        )
        return tls_socket, size


@contextmanager
def open_connection(
    url: str,
    *,
    label: str,
    user: str | None,
    password: str | None,
    timeout: float,
    ca_file: Path | None,
) -> Iterator[ftplib.FTP]:
    """Yield a logged-in connection, and convert its errors to FetchError or TemporaryError.

    `label` replaces `url` in messages. `user` and `password` default to those in `url`.
    """
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or _DEFAULT_PORT
    user = user or unquote(parts.username or "")
    password = password or unquote(parts.password or "")
    ftp = ftplib.FTP(encoding=_WIRE_ENCODING)
    if parts.scheme == "ftps":
        ftp = _SecureFTP(context=tls.create_context(ca_file), encoding=_WIRE_ENCODING)
    try:
        with closing(ftp):
            if isinstance(ftp, _SecureFTP) and port == _IMPLICIT_TLS_PORT:
                ftp.connect_implicit_tls(host, port, timeout)
            else:
                ftp.connect(host, port, timeout)
            _log_in(ftp, user, password, label)
            yield ftp
    except ssl.SSLCertVerificationError as error:
        raise tls.build_certificate_error(label, error) from None
    except (ftplib.Error, ValueError) as error:
        if isinstance(error, ftplib.error_temp) or _BUSY_REPLY_PATTERN.search(str(error)):
            raise TemporaryError(f"{label}: {error}") from None
        raise FetchError(f"{label}: {error}") from None
    except (EOFError, OSError) as error:
        if getattr(error, "filename", None):
            raise  # an error of the local file system, not of the connection
        message = f"{label}: {str(error) or 'the server closed the connection'}"
        # A server that expects implicit TLS sends no banner until the handshake.
        if isinstance(error, TimeoutError) and not ftp.welcome and parts.scheme == "ftps":
            message += f"; implicit TLS is used only on port {_IMPLICIT_TLS_PORT}"
        raise TemporaryError(message) from None


def _log_in(ftp: ftplib.FTP, user: str, password: str, label: str) -> None:
    secrets.register(password)
    if isinstance(ftp, _SecureFTP) and not isinstance(ftp.sock, ssl.SSLSocket):
        ftp.auth()
    try:
        ftp.login(user.encode().decode(_WIRE_ENCODING), password.encode().decode(_WIRE_ENCODING))
    except ftplib.error_perm as error:
        if _BUSY_REPLY_PATTERN.search(str(error)):
            raise TemporaryError(f"{label}: the server has too many connections") from None
        raise FetchError(f"{label}: login failed; check user and password") from None
    if isinstance(ftp, _SecureFTP):
        ftp.prot_p()


def fetch_size_and_mtime(ftp: ftplib.FTP, file_name: str) -> tuple[int | None, str | None]:
    """Return a file's SIZE and MDTM replies. Each is None if the server rejects the command."""
    size = mtime = None
    with suppress(ftplib.error_perm):
        size = ftp.size(file_name)
    with suppress(ftplib.error_perm):
        mtime = ftp.voidcmd(f"MDTM {file_name}")
    return size, mtime
