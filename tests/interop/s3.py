"""MinIO on loopback, and a proxy before it that can refuse or stall requests."""

import contextlib
import os
import re
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request

from server import Server, free_port, wait_for

KEY, SECRET = "tester", "tester-secret"
REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) /\S* HTTP/1\.1\r\n")
SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


@contextlib.contextmanager
def minio(folder):
    """Gives the port of a server that has the bucket `bucket`."""
    port = free_port()
    (folder / "minio/bucket").mkdir(parents=True)
    settings = {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = ["minio", "server", "--quiet", folder / "minio", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen(command, env=os.environ | settings) as server:
        try:
            health = f"http://127.0.0.1:{port}/minio/health/cluster"
            wait_for("MinIO", lambda: urllib.request.urlopen(health).status == 200)
            yield port
        finally:
            server.kill()


def server_on(endpoint, binary, folder, *flags):
    keys = f"--s3-access-key-id={KEY}", f"--s3-secret-access-key={SECRET}"
    server = Server(binary, folder, f"--s3-endpoint={endpoint}", *keys, *flags)
    server.warehouse = f"s3://bucket/{folder.name}"
    return server


@contextlib.contextmanager
def server_on_minio(binary, folder, *flags):
    """A running server with a MinIO of its own."""
    with (
        minio(folder) as port,
        server_on(f"http://127.0.0.1:{port}", binary, folder, *flags) as server,
    ):
        yield server


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.url = target, f"http://127.0.0.1:{self.server_address[1]}"
        self.refuses_until, self.refused = 0, 0
        # The first line of each.
        self.requests = []
        # The next request whose first line has one of these is never answered.
        self.to_stall = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def refuse_for(self, seconds):
        self.refuses_until = time.monotonic() + seconds

    def answer_to(self, line):
        """`None` if the request passes."""
        self.requests.append(line)
        if time.monotonic() < self.refuses_until:
            self.refused += 1
            return SLOW_DOWN
        for pattern in self.to_stall:
            if re.search(pattern, line):
                self.to_stall.remove(pattern)
                return b""
        return None


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.target)) as store,
        ):
            threading.Thread(target=self.pass_back, args=(store,), daemon=True).start()
            while chunk := client.recv(1 << 16):
                request = REQUEST.match(chunk)
                answer = request and self.server.answer_to(request[0].decode())
                if answer is not None:
                    client.sendall(answer)
                    while client.recv(1 << 16):
                        pass
                    break
                store.sendall(chunk)
            store.shutdown(socket.SHUT_RDWR)

    def pass_back(self, store):
        with contextlib.suppress(OSError):
            while chunk := store.recv(1 << 16):
                self.request.sendall(chunk)
            self.request.shutdown(socket.SHUT_RDWR)
