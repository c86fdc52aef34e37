"""Serves one series of versions through the protocol of each provider."""

import json
from contextlib import contextmanager

from servers import Reply, Server, serve_ftp


@contextmanager
def serve_versions(directory):
    """Serve the zips in `directory`, which are named by start date.

    Yield each provider's settings for mergefeed.toml, as TOML text.
    """
    with Server() as server, serve_ftp(directory) as ftp:
        paths = sorted(directory.glob("*.zip"))
        urls = {path.stem: f"{server.url}/{path.name}" for path in paths}
        resources = [{"name": start, "url": url} for start, url in urls.items()]
        datasets = [
            {"id": start, "hosted_url": url, "downloaded_at": start} for start, url in urls.items()
        ]
        server.pages = {
            **{
                f"/{path.name}": Reply(path.read_bytes(), headers={"ETag": path.stem})
                for path in paths
            },
            "/": "".join(f'<a href="{url}">feed</a>' for url in urls.values()),
            "/list.csv": "\n".join(["feed_start_date,archive_url", *map(",".join, urls.items())]),
            "/api/3/action/package_show": json.dumps(
                {"success": True, "result": {"resources": resources}}
            ),
            "/v1/tokens": json.dumps({"access_token": "x"}),
            "/v1/gtfs_feeds/x/datasets": json.dumps(datasets[::-1]),
        }
        version_tables = ", ".join(
            f'{{ version = "{start}", url = "{url}" }}' for start, url in urls.items()
        )
        yield {
            "directory": f"path = '{directory.absolute()}'",
            "list": f"versions = [{version_tables}]",
            "index": f'url = "{server.url}/"',
            "manifest": f'url = "{server.url}/list.csv"',
            "ftp": f'url = "{ftp.url}"\nuser = "rider"\npassword = "ticket"',
            "ckan": f'url = "{server.url}"\ndataset = "x"',
            "mobility-database": f'url = "{server.url}"\nfeed = "x"\ntoken = "x"',
            "url": f'url = "{urls[paths[-1].stem]}"',
        }
