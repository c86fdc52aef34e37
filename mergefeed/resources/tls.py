"""TLS contexts and certificate errors, shared by HTTPS and FTPS."""

import ssl
from pathlib import Path

from ..errors import ConfigError, FetchError


def create_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that trusts the default certificate authorities and those in `ca_file`."""
    context = ssl.create_default_context()
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ConfigError(
                f"cannot load ca_file {ca_file} as PEM certificates: {error}"
            ) from None
    return context


def build_certificate_error(label: str, error: ssl.SSLCertVerificationError) -> FetchError:
    """Return the error for a failed certificate verification. `label` is the redacted URL."""
    return FetchError(
        f"{label}: the server's certificate is not trusted ({error.verify_message}). "
        "To trust a known certificate, set ca_file to its PEM file"
    )
