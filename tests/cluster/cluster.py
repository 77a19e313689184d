"""A running cluster, as its users and operators see it."""

import base64
import contextlib
import json
import os
import re
import time
import urllib.request
from dataclasses import dataclass

import hudi
import pyarrow as pa
from adbc_driver_flightsql import dbapi
from driver import S3_PASSWORD, S3_USER, Driver

COORDINATORS = ["coordinator1", "coordinator2"]
WORKERS = ["worker1", "worker2", "worker3"]
NODES = COORDINATORS + WORKERS
PATIENCE_SECONDS = 90
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(what, attempt):
    """Gives the first true result of `attempt`, which may fail meanwhile."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            outcome = attempt()
            if outcome:
                return outcome
        except (dbapi.Error, OSError) as error:
            outcome = error
        assert time.monotonic() < deadline, f"gave up waiting for {what}: {outcome}"
        time.sleep(0.2)


def check_time(seconds, limit):
    """Only on request, since on a busy machine a time says nothing about Grebe."""
    if os.environ.get("CLUSTER_CHECK_TIMES"):
        assert seconds <= limit


def run(connection, sql):
    cursor = connection.cursor()
    try:
        cursor.execute(sql)
        return cursor.fetch_arrow_table().to_pylist()
    finally:
        close(cursor)


def close(handle):
    """Closing calls the server, whose absence says nothing of the statement's outcome."""
    with contextlib.suppress(dbapi.Error, RuntimeError):
        handle.close()


@dataclass
class Fired:
    service: str
    unix_time: float


class Cluster:
    def __init__(self, driver: Driver, faults, lease_seconds):
        self.driver = driver
        self.faults = faults
        self.lease_seconds = lease_seconds
        self.started = set()

    def start(self, *services):
        for service in services:
            self.driver.start(service)
            self.started.add(service)
        for service in services:
            self.wait_until_healthy(service)

    def wait_until_healthy(self, service):
        def is_healthy():
            ended = self.driver.exit_code(service) is not None
            assert not ended, f"{service} has ended:\n{self.driver.log(service)[-2000:]}"
            return self.driver.is_healthy(service)

        wait_for(f"{service} to be healthy", is_healthy)

    def wait_for_exit(self, service):
        wait_for(f"{service} to end", lambda: self.driver.exit_code(service) is not None)
        return self.driver.exit_code(service)

    def stop(self, *services):
        for service in services:
            self.driver.terminate(service)
        for service in services:
            assert self.wait_for_exit(service) == 0, self.driver.log(service)[-2000:]

    def is_running(self, service):
        return service in self.started and self.driver.exit_code(service) is None

    def heal(self):
        """Brings back etcd, S3, two coordinators and three workers, and nothing else."""
        for fault in self.faults.iterdir():
            fault.unlink()
        for service in self.started - {"etcd", "s3", *NODES}:
            self.driver.kill(service)
        for services in ["etcd", "s3"], NODES:
            for service in filter(self.is_running, services):
                self.driver.wake(service)
            self.start(*[service for service in services if not self.is_running(service)])
        # An etcd that has restarted lists its old members for another lease.
        for service in WORKERS:
            self.wait_until_healthy(service)
        wait_for("three workers", lambda: sorted(self.workers().values()) == WORKERS)
        for service in COORDINATORS:
            wait_for(service, lambda service=service: self.sql("SHOW DATABASES", service))

    def connect(self, service=COORDINATORS[0], patience_seconds=PATIENCE_SECONDS):
        limits = {
            f"adbc.flight.sql.rpc.timeout_seconds.{call}": str(patience_seconds)
            for call in ("query", "fetch", "update")
        }
        uri = f"grpc://{self.driver.address(service)}"
        return dbapi.connect(uri, db_kwargs=limits, autocommit=True)

    def sql(self, sql, service=COORDINATORS[0]):
        """The rows, as dictionaries."""
        connection = self.connect(service)
        try:
            return run(connection, sql)
        finally:
            close(connection)

    def read_with_hudi_rs(self, table, columns):
        options = {
            "aws_endpoint": f"http://{self.driver.address('s3')}",
            "aws_access_key_id": S3_USER,
            "aws_secret_access_key": S3_PASSWORD,
            "aws_region": "us-east-1",
            "aws_allow_http": "true",
        }
        batches = hudi.HudiTable(f"s3://lake/warehouse/default/{table}", options).read()
        return [row for it in batches for row in pa.table(it).select(columns).to_pylist()]

    def service_at(self, advertised):
        """The running node that advertises this address."""
        host = advertised.partition(":")[0]
        if host in self.started:
            return host
        return next(it for it in self.started if self.driver.address(it) == advertised)

    def workers(self):
        """The service of each worker that takes work, by the worker's name."""
        active = [it for it in self.sql("SHOW WORKERS") if it["state"] == "active"]
        return {it["worker"]: self.service_at(it["address"]) for it in active}

    def members(self, kind=""):
        """The nodes that hold a lease, oldest first. A kind is `coordinators` or `workers`."""
        keys = self.etcd_keys(f"/grebe/members/{kind}")
        keys.sort(key=lambda it: int(it["create_revision"]))
        records = (json.loads(base64.b64decode(it["value"])) for it in keys)
        return [self.service_at(it["address"]) for it in records]

    def leader_and_standby(self):
        leader = wait_for("a leader", lambda: self.members("coordinators"))[0]
        return leader, next(it for it in COORDINATORS if it != leader)

    def fire(self, point, action, trigger=lambda: None):
        """Has the next node that reaches `point` kill or stop itself, and waits until one has."""
        said = f"taking SIG{action.upper()} at {point}\n"
        before = {node: self.driver.log(node).count(said) for node in NODES}
        (self.faults / point).write_text(action)
        trigger()
        [fired] = wait_for(f"{point} to fire", lambda: list(self.faults.glob(f"{point}.fired.*")))
        unix_time = fired.stat().st_ctime
        fired.unlink()
        [victim] = wait_for(
            "its victim",
            lambda: [it for it in NODES if self.driver.log(it).count(said) > before[it]],
        )
        if action == "kill":
            assert self.wait_for_exit(victim) in (-9, 128 + 9)
        return Fired(victim, unix_time)

    def http(self, service, path, request=None):
        body = None if request is None else json.dumps(request).encode()
        url = f"http://{self.driver.address(service)}{path}"
        with DIRECT.open(url, body, timeout=PATIENCE_SECONDS) as reply:
            return reply.read().decode()

    def etcd(self, call, **request):
        return json.loads(self.http("etcd", f"/v3/{call}", request))

    def etcd_keys(self, prefix="/"):
        key, end = (base64.b64encode(it.encode()).decode() for it in (prefix, prefix + "\x7f"))
        return self.etcd("kv/range", key=key, range_end=end).get("kvs", [])

    def metric(self, service, path, name, label):
        """The totals of a Prometheus counter, by one of its labels."""
        totals = {}
        sample = rf'^{name}{{(?:.*,)?{label}="([^"]*)".*}} (\S+)$'
        for key, value in re.findall(sample, self.http(service, path), re.MULTILINE):
            totals[key] = totals.get(key, 0) + int(float(value))
        return totals
