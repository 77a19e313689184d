import contextlib
import os
from pathlib import Path

import pytest
from cluster import NODES
from hosts import HOSTS, Hosts, SplitCluster
from network import Network


@pytest.fixture
def cluster(tmp_path):
    with (
        Network(HOSTS) as network,
        contextlib.closing(Hosts(network, Path(os.environ["GREBE"]), tmp_path)) as hosts,
    ):
        cluster = SplitCluster(hosts)
        cluster.heal()
        yield cluster
        for node in NODES:
            print(f"--- {node}\n{hosts.log(node)[-1500:]}")
            assert "panicked" not in hosts.log(node)
