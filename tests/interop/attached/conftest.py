"""Tables that lie outside the warehouse, where both engines reach them."""

import pytest
from server import Server
from shared_table import NUMBERS, SharedTable


@pytest.fixture(scope="session")
def lake(binary, tmp_path_factory):
    """A server that may attach what lies in the folder `outside`."""
    folder = tmp_path_factory.mktemp("lake")
    outside = folder / "outside"
    outside.mkdir()
    with Server(binary, folder, f"--allow-location={outside}") as server:
        server.outside = outside
        yield server


@pytest.fixture
def new_table(lake, spark):
    return lambda: SharedTable(lake, spark, lake.outside / f"folder{next(NUMBERS)}")


@pytest.fixture
def table(new_table):
    return new_table()
