"""Three etcd members, MinIO on a small disk, and Grebe's nodes, each on a host of its own."""

import contextlib
import errno
import json

from cluster import COORDINATORS, DIRECT, NODES, WORKERS, Cluster, wait_for
from driver import NODE_PORT, S3_PASSWORD, S3_USER
from network import shell
from process_driver import ProcessDriver

ETCD = ["etcd1", "etcd2", "etcd3"]
HOSTS = [*ETCD, "s3", *NODES]
LEASE_SECONDS = 5
PORTS = dict.fromkeys(ETCD, 2379) | {"s3": 9000} | dict.fromkeys(NODES, NODE_PORT)
HEALTH = dict.fromkeys(ETCD, "health") | {"s3": "minio/health/cluster"}


def fill_with(ballast):
    """Makes the file grow until its disk is full."""
    with ballast.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


class Hosts(ProcessDriver):
    def __init__(self, network, binary, folder):
        super().__init__(folder)
        self.network, self.binary = network, binary
        self.disk = folder / "disk"
        self.disk.mkdir()
        shell("mount", "--types=tmpfs", "--options=size=512m", "tmpfs", str(self.disk))
        (self.disk / "minio" / "lake").mkdir(parents=True)

    def start(self, service):
        describe = self.etcd if service in ETCD else self.minio if service == "s3" else self.node
        command, variables = describe(service)
        self.launch(service, self.network.inside(service) + command, variables)

    def etcd(self, member):
        peers = {it: f"http://{self.network.addresses[it]}:2380" for it in ETCD}
        flags = {
            "name": member,
            "data-dir": self.folder / member / "data",
            "listen-client-urls": self.url(member),
            "advertise-client-urls": self.url(member),
            "listen-peer-urls": peers[member],
            "initial-advertise-peer-urls": peers[member],
            "initial-cluster": ",".join(f"{name}={url}" for name, url in peers.items()),
        }
        return ["etcd", *(f"--{name}={value}" for name, value in flags.items())], {}

    def minio(self, service):
        command = ["minio", "server", str(self.disk / "minio"), "--address", self.address(service)]
        keys = {"MINIO_ROOT_USER": S3_USER, "MINIO_ROOT_PASSWORD": S3_PASSWORD}
        return command, keys | {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}

    def node(self, service):
        role = ["worker"]
        if service in COORDINATORS:
            role = ["coordinator", "--warehouse=s3://lake/warehouse"]
        return [str(self.binary), *role], {
            "GREBE_LISTEN": self.address(service),
            "GREBE_INSECURE": "true",
            "GREBE_ETCD": ",".join(map(self.url, ETCD)),
            "GREBE_LEASE_SECONDS": str(LEASE_SECONDS),
            "GREBE_MEMORY": "256MiB",
            "GREBE_S3_ENDPOINT": self.url("s3"),
            "GREBE_S3_ACCESS_KEY_ID": S3_USER,
            "GREBE_S3_SECRET_ACCESS_KEY": S3_PASSWORD,
            "GREBE_ALLOW_HTTP": "true",
        }

    def address(self, service):
        if service == "etcd":
            service = wait_for("a member", lambda: next(filter(self.is_healthy, ETCD), None))
        return f"{self.network.addresses[service]}:{PORTS[service]}"

    def url(self, service):
        return f"http://{self.address(service)}"

    def is_healthy(self, service):
        try:
            with DIRECT.open(f"{self.url(service)}/{HEALTH.get(service, 'readyz')}", timeout=5):
                return True
        except OSError:
            return False

    def close(self):
        for service in self.processes:
            self.kill(service)
        shell("umount", str(self.disk))


class SplitCluster(Cluster):
    def __init__(self, hosts):
        super().__init__(hosts, faults=None, lease_seconds=LEASE_SECONDS)
        self.network, self.ballast = hosts.network, hosts.disk / "ballast"

    def heal(self):
        self.network.mend()
        self.ballast.unlink(missing_ok=True)
        for services in [*ETCD, "s3"], NODES:
            for service in filter(self.is_running, services):
                self.driver.wake(service)
            self.start(*[service for service in services if not self.is_running(service)])
            for service in services:
                self.wait_until_healthy(service)
        wait_for("three workers", lambda: sorted(self.workers().values()) == WORKERS)

    def etcd_leader(self):
        def find():
            for member in ETCD:
                with contextlib.suppress(OSError):
                    status = json.loads(self.http(member, "/v3/maintenance/status", {}))
                    if status.get("leader") == status["header"]["member_id"]:
                        return member
            return None

        return wait_for("etcd's leader", find)
