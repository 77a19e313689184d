"""Spark, a server and a cluster, each started once; every test makes tables of its own."""

import itertools
import os
from pathlib import Path

import pytest
from jdbc import Jvm
from readers import start_spark
from server import SecureCluster, Server
from table import Table

TABLE_NUMBERS = itertools.count()


def required_file(variable):
    path = Path(os.environ.get(variable, ""))
    if not path.is_file():
        pytest.fail(f"{variable} must name a file: run this suite with ./x interop", pytrace=False)
    return path


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = start_spark(required_file("HUDI_JAR"), tmp_path_factory.mktemp("spark"))
    yield session
    session.stop()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(required_file("GREBE"), tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="session")
def secure_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with SecureCluster(required_file("GREBE"), folder, "--log-format=json") as running:
        yield running


@pytest.fixture(scope="session", params=["serve", "cluster"])
def deployment(request):
    """Runs a test against a plain `grebe serve`, and through the standby of a secure cluster."""
    return request.getfixturevalue({"serve": "server", "cluster": "secure_cluster"}[request.param])


@pytest.fixture(scope="session")
def binary():
    return required_file("GREBE")


@pytest.fixture(scope="session")
def jvm():
    with Jvm(required_file("JDBC_JAR")) as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    """A server that the test may kill."""
    with Server(required_file("GREBE"), tmp_path) as running:
        yield running


@pytest.fixture
def name():
    return f"t{next(TABLE_NUMBERS)}"


@pytest.fixture(params=["cow", "mor"])
def kind(request):
    return request.param


@pytest.fixture
def create(server, spark):
    """Creates a table. Its arguments are those of `Table.create`."""

    def create_table(*args, **kwargs):
        return Table(server, spark, f"t{next(TABLE_NUMBERS)}").create(*args, **kwargs)

    return create_table
