"""Real servers on loopback, driven through the stock ADBC driver."""

import base64
import contextlib
import hashlib
import http.client
import os
import random
import socket
import ssl
import subprocess
import time

from adbc_driver_flightsql import dbapi

PATIENCE_SECONDS = 90

# The users of a secure server, in the order of their rights. A guest has only what is granted.
PASSWORDS = {"guest": "g-sesame", "reader": "r-sesame", "writer": "w:sésame", "admin": "a-sesame"}
TOKEN = "robot-token-0123456789abcdef"
CLUSTER_SECRET = "cluster-secret-0123456789abcdef"

PORTS_GIVEN = set()


def free_port():
    """Below the ports of outgoing connections, one of which could take it during a restart."""
    while True:
        port = random.randrange(20000, 32000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in PORTS_GIVEN:
                PORTS_GIVEN.add(port)
                return port


def wait_for(what, attempt, seconds=PATIENCE_SECONDS):
    """Gives the first true result of `attempt`, which may fail meanwhile."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if outcome := attempt():
                return outcome
        except (dbapi.Error, OSError) as error:
            outcome = error
        assert time.monotonic() < deadline, f"gave up waiting for {what}: {outcome}"
        time.sleep(0.1)


def basic(user, password=None):
    login = f"{user}:{password or PASSWORDS[user]}"
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("GREBE_")}


def write_users(path):
    """With few iterations, as a debug build hashes slowly."""
    lines = [f"robot admin token-sha256:{hashlib.sha256(TOKEN.encode()).hexdigest()}"]
    rights = "none", "read", "write", "admin"
    for (user, password), right in zip(PASSWORDS.items(), rights, strict=True):
        digest = hashlib.pbkdf2_hmac("sha256", password.encode(), user.encode(), 1000)
        lines.append(f"{user} {right} pbkdf2-sha256:1000:{user.encode().hex()}:{digest.hex()}")
    path.write_text("\n".join(lines) + "\n")
    return path


def write_certificates(folder):
    """Gives the files of an authority, of a certificate for 127.0.0.1, and of its key."""

    def make(name, *arguments):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        command = ["openssl", "req", "-x509", "-subj", f"/CN={name}", *key, *files, *arguments]
        subprocess.run(command, check=True, capture_output=True)

    make("authority", "-addext", "keyUsage=keyCertSign")
    make(
        "node",
        *("-CA", folder / "authority.pem", "-CAkey", folder / "authority.key"),
        *("-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"),
        *("-addext", "basicConstraints=CA:FALSE"),
    )
    return folder / "authority.pem", folder / "node.pem", folder / "node.key"


class Node:
    """One process of Grebe, which keeps its port when it starts again."""

    def __init__(self, command, log, ca_file=None):
        self.port = free_port()
        self.command = [*command, f"--listen=127.0.0.1:{self.port}"]
        self.log, self.ca_file = log, ca_file
        self.variables = {"GREBE_CACHE_DIR": str(log.parent / "cache")}

    def launch(self):
        with self.log.open("ab") as log:
            environment = clean_environment() | self.variables
            self.process = subprocess.Popen(self.command, env=environment, stdout=log, stderr=log)

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, f"the node has ended:\n{self.log.read_text()}"
            return self.http_get("/readyz")[0] == 200

        wait_for("the node", is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def http_get(self, path, headers=None, method="GET"):
        """The status, the text and the headers of the reply."""
        address = {"host": "127.0.0.1", "port": self.port, "timeout": PATIENCE_SECONDS}
        if self.ca_file:
            context = ssl.create_default_context(cafile=self.ca_file)
            link = http.client.HTTPSConnection(**address, context=context)
        else:
            link = http.client.HTTPConnection(**address)
        with contextlib.closing(link):
            link.request(method, path, headers=headers or {})
            reply = link.getresponse()
            return reply.status, reply.read().decode(), reply.headers


class Server:
    """`grebe serve` in plain text and without users, unless `flags` say otherwise."""

    ca_file = user = password = token = None

    def __init__(self, binary, folder, *flags):
        self.binary, self.folder, self.flags = binary, folder, flags
        self.warehouse = folder / "warehouse"
        self.log = folder / "server.log"
        self.nodes = []

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self.connection.close()

    def add_node(self, role, *flags):
        node = Node([self.binary, role, *flags, *self.flags], self.log, self.ca_file)
        node.launch()
        self.nodes.append(node)
        return node

    def start(self):
        self.use(self.add_node("serve", f"--warehouse={self.warehouse}"))

    def use(self, node):
        """Makes it the node that clients talk to."""
        node.wait_until_ready()
        self.front, self.port, self.process = node, node.port, node.process
        self.connection = self.connect()

    def kill(self):
        for node in self.nodes:
            node.kill()

    def restart(self):
        self.front.kill()
        self.connection.close()
        self.front.launch()
        self.use(self.front)

    @property
    def url(self):
        return f"{'grpc+tls' if self.ca_file else 'grpc'}://127.0.0.1:{self.port}"

    @property
    def http_url(self):
        return f"{'https' if self.ca_file else 'http'}://127.0.0.1:{self.port}"

    @property
    def client_env(self):
        """The variables that aim `grebe sql` and `grebe load` at this server."""
        login = {"GREBE_USER": self.user, "GREBE_PASSWORD": self.password}
        variables = {"GREBE_SERVER": self.url, "GREBE_TLS_CA": self.ca_file, **login}
        return {name: str(value) for name, value in variables.items() if value}

    def http_get(self, path):
        headers = {"authorization": basic(self.user)} if self.user else {}
        return self.front.http_get(path, headers)[:2]

    def metrics_of(self, node):
        headers = {"authorization": basic(self.user)} if self.user else {}
        return node.http_get("/metrics", headers)[1]

    def connect(self, user="admin", autocommit=True, options=None):
        """`user` counts only on a server that has users."""
        options = dict(options or {})
        if self.user and user:
            options |= {"username": user, "password": PASSWORDS[user]}
        if self.ca_file:
            options["adbc.flight.sql.client_option.tls_root_certs"] = self.ca_file.read_text()
        return dbapi.connect(self.url, db_kwargs=options, autocommit=autocommit)

    def query(self, sql):
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetch_arrow_table()

    def ingest(self, table, data, mode="append"):
        with self.connection.cursor() as cursor:
            return cursor.adbc_ingest(table, data, mode=mode)


class SecureServer(Server):
    """`grebe serve` with TLS and users."""

    user, password, token = "admin", PASSWORDS["admin"], TOKEN

    def __init__(self, binary, folder, *flags):
        self.ca_file, self.certificate, self.key = write_certificates(folder)
        self.users_file = write_users(folder / "users")
        tls = [f"--tls-cert={self.certificate}", f"--tls-key={self.key}"]
        super().__init__(binary, folder, *tls, f"--users={self.users_file}", *flags)


class SecureCluster(SecureServer):
    """etcd, a leader, a standby and two workers, all with TLS. Clients talk to the standby."""

    def __init__(self, binary, folder, *flags, lease_seconds=30):
        self.etcd_url, self.etcd = f"https://127.0.0.1:{free_port()}", None
        (folder / "secret").write_text(CLUSTER_SECRET + "\n")
        super().__init__(binary, folder, *flags, f"--cluster-secret-file={folder / 'secret'}")
        self.flags += (
            f"--etcd={self.etcd_url}",
            f"--etcd-ca={self.ca_file}",
            f"--tls-ca={self.ca_file}",
            f"--lease-seconds={lease_seconds}",
        )

    def start(self):
        command = [
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            f"--cert-file={self.certificate}",
            f"--key-file={self.key}",
        ]
        with (self.folder / "etcd.log").open("ab") as log:
            self.etcd = subprocess.Popen(command, stdout=log, stderr=log)
        self.leader = self.add_node("coordinator", f"--warehouse={self.warehouse}")
        self.workers = [self.add_node("worker") for _ in range(2)]
        self.leader.wait_until_ready()
        self.standby = self.add_node("coordinator", f"--warehouse={self.warehouse}")
        self.use(self.standby)
        wait_for("two workers", lambda: self.query("SHOW WORKERS").num_rows == 2)

    def kill(self):
        super().kill()
        if self.etcd:
            self.etcd.kill()
            self.etcd.wait()
