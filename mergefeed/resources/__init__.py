"""Resources: inputs that can be fetched to a local file, with validators for caching."""

from .base import LocalResource, Resource, Retries, TemporaryError, Validators
from .ftp import FTPResource
from .http import HTTPResource
from .wrappers import TimeLimitedResource, ZippedResource

__all__ = [
    "FTPResource",
    "HTTPResource",
    "LocalResource",
    "Resource",
    "Retries",
    "TemporaryError",
    "TimeLimitedResource",
    "Validators",
    "ZippedResource",
]
