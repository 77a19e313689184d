"""One Spark JVM and one Grebe server for the suite; every test makes tables of its own."""

import itertools
import os
from pathlib import Path

import pytest
from readers import start_spark
from server import Server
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
