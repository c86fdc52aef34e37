"""Limits on input size. Each is well above what a national feed needs."""

MB = 1000**2
GB = 1000**3

MAX_DOWNLOAD_BYTES = 8 * GB
MAX_LISTING_BYTES = 50 * MB
MAX_REALTIME_BYTES = 100 * MB
MAX_UNPACKED_BYTES = 50 * GB
MAX_ZIP_MEMBERS = 10_000
MAX_LINE_BYTES = 2 * MB
MAX_COLUMNS = 1_000
MAX_FILE_NAME_BYTES = 240  # most file systems allow 255, and an output may add a suffix
# For files that are read into memory: locations.geojson, and the total of all non-table files.
MAX_OTHER_FILE_BYTES = 250 * MB
# Timetables compress about 10:1, and at most 50:1. Small files can exceed that, and are exempt.
MAX_COMPRESSION_RATIO = 200
MIN_BYTES_FOR_RATIO_CHECK = 20 * MB
