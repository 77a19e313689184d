"""`/metrics`, read by Prometheus's own parser."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from api import MOR, ROOT, connect, values
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from server import basic, wait_for


def scrape(node, **labels):
    """The samples that have no labels, or have these."""
    headers = {"authorization": basic("reader")} if node.ca_file else {}
    status, text, _ = node.http_get("/metrics", headers)
    assert status == 200
    samples = (it for family in text_string_to_metric_families(text) for it in family.samples)
    return {it.name: it.value for it in samples if it.labels in ({}, labels)}


def test_the_metrics_move_with_the_work(own_server):
    def growth(action):
        before = scrape(own_server.front)
        action()
        return {name: it - before[name] for name, it in scrape(own_server.front).items()}

    def backlog():
        now = scrape(own_server.front, database="default", table="t")
        return now["grebe_log_backlog_files"], now["grebe_log_backlog_bytes"]

    rows = pa.table({"id": [1, 2, 3]})
    with connect(own_server) as db, connect(own_server) as other, ThreadPoolExecutor() as aside:
        db.execute(f"CREATE TABLE t (id BIGINT) {MOR}")
        grown = growth(lambda: [db.upsert("t", rows) for _ in range(3)])
        assert (grown["grebe_commit_seconds_count"], grown["grebe_rows_written_total"]) == (3, 9)
        assert grown["grebe_commit_seconds_sum"] > 0
        assert grown["grebe_cache_misses_total"] > 0
        assert grown["grebe_cache_bytes"] > 0
        logs = list((own_server.warehouse / "default/t").glob(".*.log.*"))
        assert backlog() == (2, sum(it.stat().st_size for it in logs))

        for query in (db.query, own_server.query):
            grown = growth(lambda query=query: query("SELECT * FROM t"))
            assert (grown["grebe_query_seconds_count"], grown["grebe_rows_returned_total"]) == (
                1,
                3,
            )
            assert grown["grebe_cache_hits_total"] > 0

        db.execute("CALL run_compaction(table => 't')")
        assert backlog() == (0, 0)

        def wait_behind_a_lock():
            db.execute("LOCK TABLE t EXCLUSIVE")
            write = aside.submit(other.upsert, "t", rows)
            wait_for("the write to wait", lambda: len(values(db, "SHOW LOCKS")) == 2)
            db.execute("UNLOCK TABLE t")
            write.result()

        assert growth(wait_behind_a_lock)["grebe_lock_wait_seconds_count"] == 1


def test_each_node_of_a_cluster_reports_its_own_work(secure_cluster, name):
    def cache_misses():
        return sum(scrape(it)["grebe_cache_misses_total"] for it in secure_cluster.workers)

    before = cache_misses()
    secure_cluster.query(f"CREATE TABLE {name} (id BIGINT) {MOR}")
    for _ in range(2):
        secure_cluster.query(f"INSERT INTO {name} VALUES (1)")
    assert cache_misses() > before
    leader = scrape(secure_cluster.leader, database="default", table=name)
    assert (leader["grebe_leader"], leader["grebe_workers"]) == (1, 2)
    assert (leader["grebe_file_groups"], leader["grebe_log_backlog_files"]) == (1, 1)
    assert scrape(secure_cluster.standby)["grebe_leader"] == 0


def test_every_metric_is_documented(server):
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    server.query("CREATE TABLE IF NOT EXISTS measured (id BIGINT)")
    names = [it.name for it in text_string_to_metric_families(server.http_get("/metrics")[1])]
    assert "grebe_commit_seconds" in names
    assert [name for name in names if f"`{name}" not in manual] == []
