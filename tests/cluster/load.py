"""Sixteen writers who remember what they were told, and the checks of that against the tables."""

import random
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass

from adbc_driver_flightsql import dbapi
from cluster import COORDINATORS, close, run, wait_for

WRITERS = 16
PARTITIONS = 6
ROWS_PER_WRITE = 3
MAX_WRITES_EACH = 5000
RETRY_SECONDS = 0.25
QUIET = "'no_auto_compaction' = 'true'"

# The driver reports a broken connection as UNAVAILABLE too, and such a write may have committed.
REFUSAL = re.compile(r"\((Unavailable|Aborted|ResourceExhausted);")
BROKEN_CONNECTION = re.compile(
    r"error reading from server|connection error|transport is closing|(read|write) tcp "
)


@dataclass
class Write:
    table: str
    number: int
    began: float
    ended: float | None = None
    error: str | None = None

    @property
    def is_acknowledged(self):
        return self.ended is not None and self.error is None

    @property
    def is_refused(self):
        return bool(REFUSAL.search(self.error or "")) and not BROKEN_CONNECTION.search(self.error)


class Load:
    """Writes to three tables through both coordinators, from `with` until `stop`.

    A write to `keyed` or `keyless` is a few new rows in different partitions, so a partial one
    shows. On `keyless` a repeated one shows too. A write to `counter` adds 1 to each of its rows.
    """

    def __init__(self, cluster, name, pause_seconds=1.0, coordinators=COORDINATORS):
        self.cluster = cluster
        self.pause_seconds = pause_seconds
        self.tables = [f"{name}_{it}" for it in ("keyed", "keyless", "counter")]
        self.keyed, self.keyless, self.counter = self.tables
        self.writes = []
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self.write, args=(it, coordinators[it % len(coordinators)]))
            for it in range(WRITERS)
        ]

    def __enter__(self):
        rows = "(id BIGINT, part INT, origin BIGINT) PARTITIONED BY (part)"
        keyed = f"TBLPROPERTIES (type = 'mor', primaryKey = 'id', {QUIET})"
        self.cluster.sql(f"CREATE TABLE {self.keyed} {rows} {keyed}")
        self.cluster.sql(
            f"CREATE TABLE {self.keyless} {rows} TBLPROPERTIES (type = 'cow', {QUIET})"
        )
        counter = f"{self.counter} (id INT, part INT, n BIGINT) PARTITIONED BY (part)"
        self.cluster.sql(f"CREATE TABLE {counter} {keyed}")
        self.cluster.sql(f"INSERT INTO {self.counter} VALUES (0, 0, 0), (1, 1, 0)")
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self.stopping.set()
        if failure:
            print("errors of writes:", self.errors())
            self.cluster.heal()  # so that no writer waits for a paused node
        self.stop()

    def stop(self):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def write(self, writer, coordinator):
        table = self.tables[writer % len(self.tables)]
        connection = None
        for number in range(writer, WRITERS * MAX_WRITES_EACH, WRITERS):
            # After a failure it goes on sooner, so that its pause is not taken for the cluster's.
            pause = random.uniform(0, 2 * self.pause_seconds) if connection else RETRY_SECONDS
            if self.stopping.wait(pause):
                break
            connection = connection or self.cluster.connect(coordinator)
            write = Write(table, number, time.time())
            self.writes.append(write)
            try:
                run(connection, self.statement(write))
            except dbapi.Error as error:
                write.error = str(error)
                close(connection)
                connection = None
            write.ended = time.time()
        if connection:
            close(connection)

    def statement(self, write):
        if write.table == self.counter:
            return f"UPDATE {write.table} SET n = n + 1"
        rows = (f"({id}, {id % PARTITIONS}, {write.number})" for id in ids_of(write.number))
        return f"INSERT INTO {write.table} VALUES {', '.join(rows)}"

    def errors(self):
        return Counter(it.error for it in list(self.writes) if it.error)

    def acknowledged(self, table, since=0.0):
        writes = (it for it in list(self.writes) if it.table == table and it.began >= since)
        return [it for it in writes if it.is_acknowledged]

    def wait_for_writes(self, since=None, count=1):
        """Gives the time by which each table had acknowledged a write that began after `since`."""
        since = time.time() if since is None else since
        wait_for(
            f"{count} more writes to each table",
            lambda: all(len(self.acknowledged(it, since)) >= count for it in self.tables),
        )
        return max(min(it.ended for it in self.acknowledged(table, since)) for table in self.tables)

    def check_grebe(self, coordinator=COORDINATORS[0]):
        return self.check(
            lambda table, columns: self.cluster.sql(
                f"SELECT {', '.join(columns)} FROM {table}", coordinator
            )
        )

    def check_hudi_rs(self):
        return self.check(self.cluster.read_with_hudi_rs)

    def check(self, read):
        """Holds at any moment, also while writes are under way. Gives what the tables hold."""
        content = {}
        for table in self.tables:
            certain = {it.number for it in self.acknowledged(table)}
            columns = ["id", "n" if table == self.counter else "origin"]
            rows = content[table] = sorted(tuple(it.values()) for it in read(table, columns))
            writes = [it for it in list(self.writes) if it.table == table]
            possible = {it.number for it in writes if not it.is_refused}
            if table == self.counter:
                n = rows[0][1]
                assert rows == [(0, n), (1, n)], "an UPDATE shows in part"
                assert len(certain) <= n <= len(possible), "an UPDATE was lost or repeated"
                continue
            found = {origin for _, origin in rows}
            whole = sorted((id, origin) for origin in found for id in ids_of(origin))
            assert rows == whole, f"{table} shows a write in part, or twice"
            assert not certain - found, f"{table} lost acknowledged writes"
            errors = {it.error for it in writes if it.number in found - possible}
            assert found <= possible, f"{table} shows writes that were refused: {errors}"
        return content

    def finish(self, coordinator=COORDINATORS[0]):
        """Stops, and checks that both readers find the same."""
        self.stop()
        # A write whose client lost its connection may still be under way.
        wait_for(
            "Grebe and hudi-rs to agree",
            lambda: self.check_grebe(coordinator) == self.check_hudi_rs(),
        )


def ids_of(number):
    """Every write has a different first partition from the one before it."""
    first = number * (PARTITIONS + 1)
    return range(first, first + ROWS_PER_WRITE)
