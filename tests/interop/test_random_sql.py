"""Random queries and writes give DuckDB's answers, on one node and on workers.

`RANDOM_SQL_SEEDS=FIRST..END` picks the seeds. Each deployment takes its own share of them.
"""

import os
from collections import Counter

import pytest
from random_sql.judge import Trial
from s3 import server_on_minio

STATEMENTS_FOR_A_SEED = 100
SEEDS = range(*map(int, os.environ.get("RANDOM_SQL_SEEDS", "0..20").split("..")))
# A cluster takes longer for a statement.
SHARES = {
    "server": [it for it in SEEDS if it % 4 != 3 and it % 8 != 1],
    "tiny_caches": [it for it in SEEDS if it % 8 == 1],
    "secure_cluster": [it for it in SEEDS if it % 4 == 3],
}


@pytest.fixture
def tiny_caches(binary, tmp_path):
    flags = "--memory=64MiB", "--cache-size=64KiB"
    with server_on_minio(binary, tmp_path, *flags) as server:
        yield server


@pytest.mark.parametrize("deployment", [name for name, seeds in SHARES.items() if seeds])
def test_the_answers_are_duckdbs(deployment, request):
    outcomes, differences = Counter(), []
    with request.getfixturevalue(deployment).connect() as connection:
        for seed in SHARES[deployment]:
            with Trial(connection, seed) as trial:
                trial.play(STATEMENTS_FOR_A_SEED)
            outcomes += trial.outcomes
            differences += trial.differences
    print(f"{deployment}: {dict(outcomes)}")
    assert not differences, "\n\n".join(sorted(differences, key=len)[:20])
    # A test of empty answers and errors would prove little.
    assert outcomes["with rows"] > outcomes["compared"] / 3
    assert outcomes["refused by DuckDB"] < outcomes["compared"] / 4
    assert outcomes["refused by Grebe"] <= outcomes["compared"] / 200
