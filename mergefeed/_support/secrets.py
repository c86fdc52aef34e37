"""Registers every secret that mergefeed is given, and masks it in any text that is output.

A secret is registered on input: from the environment, a URL, a header or a password. Text is
masked on output: in every error, log line and version name.
"""

import re
from urllib.parse import quote, quote_plus, unquote

# A shorter value, such as a year or a port, would also match unrelated text.
_MIN_SECRET_LENGTH = 6

_replacements: dict[str, str] = {}


def register(secret: str, replacement: str = "***") -> None:
    """Make `mask` replace `secret`, also in its URL-encoded and URL-decoded forms."""
    if len(secret) >= _MIN_SECRET_LENGTH:
        variants = secret, unquote(secret), quote(secret), quote(secret, ""), quote_plus(secret)
        for variant in variants:
            _replacements.setdefault(variant, replacement)


def mask(text: str) -> str:
    """Return `text` with each registered secret replaced."""
    matches = [secret for secret in list(_replacements) if secret in text]
    if not matches:
        return text
    # Longest first, because one secret may contain another.
    pattern = "|".join(map(re.escape, sorted(matches, key=len, reverse=True)))
    return re.sub(pattern, lambda match: _replacements[match[0]], text)
