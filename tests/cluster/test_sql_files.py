"""The sqllogictest suite, on three workers."""

import os
import subprocess

from driver import HERE


def test_the_sql_files_pass_on_a_cluster(new_cluster):
    with new_cluster(lease_seconds=10) as cluster:
        cluster.heal()
        target = {
            "SLT_CLUSTER": cluster.driver.address(cluster.leader_and_standby()[0]),
            "SLT_WAREHOUSE": "s3://lake/warehouse",
        }
        cargo = os.environ.get("CARGO", "cargo")
        command = [cargo, "test", "--locked", "--workspace", "--test", "e2e", "sql::files"]
        done = subprocess.run(
            command, cwd=HERE, env=os.environ | target, check=False, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 passed" in done.stdout
