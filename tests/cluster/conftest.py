"""One cluster for the suite, healed before each scenario. Each makes tables of its own."""

import contextlib
import itertools
import os
from pathlib import Path

import pytest
from cluster import Cluster
from compose_driver import ComposeDriver
from driver import scenario_project
from local_driver import LocalDriver

TABLE_NUMBERS = itertools.count()
LEASE_SECONDS = int(os.environ.get("CLUSTER_LEASE_SECONDS", "3"))
IN_CONTAINERS = os.environ.get("CLUSTER_DRIVER") == "compose"

collect_ignore = [] if IN_CONTAINERS else ["test_compose_file.py", "test_network.py"]


@pytest.fixture(scope="session")
def new_cluster(tmp_path_factory):
    """Gives a cluster with no service running yet."""
    has_image = False

    @contextlib.contextmanager
    def new(lease_seconds=LEASE_SECONDS, query_seconds=600, clients_call_workers=False):
        nonlocal has_image
        folder = tmp_path_factory.mktemp("cluster")
        faults = folder / "faults"
        faults.mkdir()
        faults.chmod(0o777)  # for the user in the containers
        project = scenario_project(faults, lease_seconds, query_seconds)
        if IN_CONTAINERS:
            driver = ComposeDriver(project, folder, advertise_ips=clients_call_workers)
            if not has_image:
                project.run("build")
                has_image = True
        elif (binary := Path(os.environ.get("GREBE", ""))).is_file():
            driver = LocalDriver(project, binary, folder)
        else:
            pytest.fail("GREBE must name a file: run this suite with ./x cluster", pytrace=False)
        with contextlib.closing(driver):
            yield Cluster(driver, faults, lease_seconds)

    return new


@pytest.fixture(scope="session")
def shared_cluster(new_cluster):
    with new_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.heal()
    # Or each takeover would load the tables of every scenario before it.
    for row in shared_cluster.sql("SELECT * FROM information_schema.tables"):
        if row["table_schema"] == "default":
            shared_cluster.sql(f"DROP TABLE {row['table_name']}")
    log = shared_cluster.driver.log
    seen = {service: len(log(service)) for service in shared_cluster.started - {"etcd", "s3"}}
    yield shared_cluster
    for service, length in sorted(seen.items()):
        said = log(service)[length:]
        print(f"--- {service}\n{said[-1500:]}")  # pytest shows it if the scenario failed
        assert "panicked" not in said


@pytest.fixture
def name():
    return f"t{next(TABLE_NUMBERS)}"


def pytest_configure(config):
    config.addinivalue_line("markers", "smoke: the short set that CI runs in containers")
    # ADBC closes a cursor again when it is collected, if its server was gone the first time.
    config.addinivalue_line("filterwarnings", "ignore:Exception ignored in.*__del__")


def pytest_terminal_summary(terminalreporter):
    """Shows what the scenarios measured."""
    for outcome in "passed", "failed":
        for report in terminalreporter.getreports(outcome):
            for what, value in report.user_properties:
                terminalreporter.write_line(f"{report.head_line}: {what} = {value}")
