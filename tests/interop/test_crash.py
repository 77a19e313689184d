"""What readers see of a table whose server was killed in the middle of a write."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import fastavro
import pyarrow as pa
from readers import in_order, read_with_hudi_rs, read_with_spark
from table import Table

# So many rows do not fit in a decision's record, and are therefore stored before it.
ROWS = 1500
PARTITIONS = 60
ATTEMPTS = 5


def rows(ts):
    return [(key, ts, key % PARTITIONS) for key in range(ROWS)]


def batch(ts):
    return pa.table([list(it) for it in zip(*rows(ts), strict=True)], names=["id", "ts", "p"])


def unfinished_write(table):
    """An instant that has data files and has not completed."""
    names = [path.name for path in (table.path / ".hoodie" / "timeline").iterdir()]
    pending = {name[:17] for name in names} - {name[:17] for name in names if name[17] == "_"}
    return next((instant for instant in pending if any(table.path.glob(f"p=*/*{instant}*"))), None)


def kill_in_mid_write(table, ts):
    """Returns the instant that was cut off, or None if the write got through first."""
    process = table.server.process
    with ThreadPoolExecutor() as pool:
        write = pool.submit(table.ingest, batch(ts))
        while not write.done():
            # Stopped, the server cannot finish between our look and the kill.
            process.send_signal(signal.SIGSTOP)
            if instant := unfinished_write(table):
                table.server.kill()
                return instant
            process.send_signal(signal.SIGCONT)
            time.sleep(0.001)
        write.result()
    return None


def test_a_killed_write_is_never_seen_and_is_rolled_back(own_server, spark, tmp_path, kind):
    table = Table(own_server, spark, "t").create(kind, "id INT, ts INT, p INT", partition="p")
    table.ingest(batch(0))
    for committed in range(ATTEMPTS):
        instant = kill_in_mid_write(table, committed + 1)
        if instant:
            break
    assert instant, f"all {ATTEMPTS} writes finished before they could be killed"
    assert read_with_spark(spark, table.path) == in_order(rows(committed))
    assert read_with_hudi_rs(table.path) == in_order(rows(committed))

    own_server.restart()
    table.expect(rows(committed))
    assert not list(table.path.rglob(f"*{instant}*"))
    (rollback,) = (table.path / ".hoodie" / "timeline").glob("*.rollback")
    with rollback.open("rb") as file:
        assert next(fastavro.reader(file))["commitsRollback"] == [instant]

    table.ingest(batch(99))
    table.expect(rows(99))
    spark.sql(f"CREATE TABLE killed_{kind} USING hudi LOCATION '{table.copy_to(tmp_path)}'")
    (shown,) = spark.sql(f"CALL show_rollbacks(table => 'killed_{kind}')").collect()
    assert shown["rollback_instant"] == instant
