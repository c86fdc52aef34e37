# The public names. __init__.py reads this file, and imports each name when it is first used.

from .base import RemoteProvider as RemoteProvider
from .ckan import CkanProvider as CkanProvider
from .ftp import FtpProvider as FtpProvider
from .gtfs_data_jp import GtfsDataJpProvider as GtfsDataJpProvider
from .index import IndexProvider as IndexProvider
from .local import (
    DirectoryProvider as DirectoryProvider,
    FilesProvider as FilesProvider,
    ListProvider as ListProvider,
)
from .manifest import ManifestProvider as ManifestProvider
from .mobility_database import MobilityDatabaseProvider as MobilityDatabaseProvider
from .transitland import TransitlandProvider as TransitlandProvider
from .transport_data_gouv import TransportDataGouvProvider as TransportDataGouvProvider
from .url import UrlProvider as UrlProvider
