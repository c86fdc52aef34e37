"""Where lists of versions come from. Each but the base class can be named in mergefeed.toml."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
