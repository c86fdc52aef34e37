"""Turns a transit timetable published in versions into one continuous GTFS feed."""

import lazy_loader

__version__ = "0.3.0.dev0"

# An idle run is mostly imports, and a worker needs only its own tasks.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
