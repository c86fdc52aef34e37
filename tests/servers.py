"""HTTP, FTP and S3 servers on the loopback interface."""

import json
import logging
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

# SeaweedFS's executable. CI installs it under the virtual environment.
WEED_PATH = shutil.which("weed") or shutil.which("weed", path=f"{sys.prefix}/s3/bin")
VSFTPD_PATH = shutil.which("vsftpd") or shutil.which("vsftpd", path="/usr/sbin")


@dataclass
class Reply:
    """An HTTP response for `Server` to send."""

    body: bytes | str = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    truncate_at: int | None = None  # declare the full length, but send only this many bytes
    delay: float = 0  # seconds before the status line
    is_endless: bool = False  # send one byte every 50 ms until the server closes


class Server(ThreadingHTTPServer):
    """An HTTP server that records requests. It uses HTTPS if given a trustme `certificate`.

    `pages` maps a path to a body, a `Reply`, a function from the request to one of those, or a list
    of any of these. A list is served in order, and its last item repeats. `download_counts` has the
    number of response bodies sent for each path.
    """

    request_queue_size = 128

    def __init__(self, host="127.0.0.1", certificate=None):
        super().__init__((host, 0), _RequestHandler)
        self.url = f"http://{host}:{self.server_port}"
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.url = self.url.replace("http", "https")
        self.pages = {}
        self.requests = []
        self.download_counts = defaultdict(int)
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # tests make clients disconnect in the middle of a response


class _RequestHandler(BaseHTTPRequestHandler):
    def _handle_request(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            method=self.command, path=unquote(path), query=query, headers=self.headers, body=body
        )
        self.server.requests.append(request)
        self._send_reply(request.path, self._resolve_reply(request))

    do_GET = do_POST = do_HEAD = _handle_request

    def _resolve_reply(self, request):
        page = self.server.pages.get(request.path, Reply(status=404))
        if isinstance(page, list):
            page = page.pop(0) if len(page) > 1 else page[0]
        if callable(page):
            page = page(request)
        return page if isinstance(page, Reply) else Reply(page)

    def _send_reply(self, path, reply):
        content = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.server.closing.wait(reply.delay)
        etag = reply.headers.get("ETag")
        status = 304 if etag and etag == self.headers.get("If-None-Match") else reply.status
        self.send_response(status)
        headers = {} if reply.is_endless else {"Content-Length": len(content)} | reply.headers
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if status != 304 and self.command != "HEAD":
            self.server.download_counts[path] += 1
            self.wfile.write(content[: reply.truncate_at])
        while reply.is_endless and not self.server.closing.wait(0.05):
            self.wfile.write(b" ")

    def log_message(self, *_):
        pass


@contextmanager
def serve_ftp(directory, disabled_commands=(), password="ticket"):
    """Serve `directory` over FTP to the user "rider". Yield the `url` and `sent_files`."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    # Without a handler, pyftpdlib logs to stderr at each poll.
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    sent_files = []
    enabled_commands = {
        name: spec for name, spec in FTPHandler.proto_cmds.items() if name not in disabled_commands
    }

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0
        proto_cmds = enabled_commands

        def on_file_sent(self, file):
            sent_files.append(file)

    Handler.authorizer.add_user("rider", password, str(directory))
    server = FTPServer(("127.0.0.1", 0), Handler, IOLoop())
    closing = threading.Event()

    def serve_until_closed():
        while not closing.is_set():
            server.serve_forever(0.01, blocking=False, handle_exit=False)
        server.close_all()

    thread = threading.Thread(target=serve_until_closed, daemon=True)
    thread.start()
    try:
        yield SimpleNamespace(url=f"ftp://127.0.0.1:{server.address[1]}", sent_files=sent_files)
    finally:
        closing.set()
        thread.join()


def find_free_ports(count):
    """Return `count` distinct unused ports on the loopback interface."""
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def wait_for_port(process, port):
    """Block until `port` accepts a connection or `process` exits."""
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)


@contextmanager
def serve_s3(directory):
    """Run SeaweedFS with its data in `directory`. Yield the storage options for s3fs."""
    credentials = {"accessKey": "rider", "secretKey": "ticket"}
    actions = ["Admin", "Read", "List", "Write"]
    user = {"name": "rider", "credentials": [credentials], "actions": actions}
    (directory / "users.json").write_text(json.dumps({"identities": [user]}))
    port_flags = [
        f"-{component}.port{suffix}"
        for component in ("s3", "master", "volume", "filer")
        for suffix in ("", ".grpc")
    ]
    ports = dict(zip(port_flags, find_free_ports(len(port_flags)), strict=True))
    command = [
        WEED_PATH,
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-master.telemetry=false",
        f"-dir={directory}",
        "-s3.config=users.json",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=8",
        "-volume.max=50",
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    s3_port = ports["-s3.port"]
    with subprocess.Popen(
        command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_for_port(process, s3_port)
            yield {
                "endpoint_url": f"http://127.0.0.1:{s3_port}",
                "key": "rider",
                "secret": "ticket",
            }
        finally:
            process.kill()


@contextmanager
def run_vsftpd(directory, certificate, **settings):
    """Serve `directory` over anonymous FTPS, and yield the port.

    `settings` are added to vsftpd.conf. All other options keep vsftpd's defaults.
    """
    pem_path = directory.parent / "server.pem"
    certificate.private_key_and_cert_chain_pem.write_to_path(pem_path)
    [port] = find_free_ports(1)
    settings |= {
        "listen_address": "127.0.0.1",
        "listen_port": port,
        "rsa_cert_file": pem_path,
        "anon_root": directory,
        "seccomp_sandbox": "NO",
        "listen": "YES",
        "run_as_launching_user": "YES",
        "anonymous_enable": "YES",
        "ssl_enable": "YES",
        "allow_anon_ssl": "YES",
    }
    config_path = directory.parent / "vsftpd.conf"
    config_path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    with subprocess.Popen([VSFTPD_PATH, config_path]) as process:
        try:
            wait_for_port(process, port)
            yield port
        finally:
            process.terminate()
