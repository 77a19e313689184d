"""Random scripts of DML and table services, run by Spark and by Grebe.

GREBE_SEEDS sets how many scripts each test runs. They leave out what the engines do differently on
purpose: Grebe remembers a delete event, and lets an UPDATE or a re-inserted key lower its ordering
value.
"""

import os
import random

import pytest
from readers import in_order

SEEDS = range(int(os.environ.get("GREBE_SEEDS", "1")))
COLUMNS = "id INT, ts BIGINT, v STRING, p STRING"
# Without this, Spark's INSERT adds a key again.
UPSERT = {"hoodie.spark.sql.insert.into.operation": "upsert"}
CHANGES = ["upsert", "upsert", "update", "delete", "merge", "overwrite"]
SERVICES = ["compact", "cluster", "clean"]


class Script:
    """Makes statements, and keeps the rows that they must leave."""

    def __init__(self, seed, kind):
        self.random, self.kind = random.Random(f"{kind}{seed}"), kind
        self.rows, self.clock = {}, 0

    def expected(self):
        return in_order((key, p, ts, v) for (key, p), (ts, v) in self.rows.items())

    def batch(self, partitions="ab", late=False):
        self.clock += 10
        places = self.random.sample([(key, p) for key in range(8) for p in partitions], 5)
        rows = {}
        for place in places:
            age = self.random.choice([0, 10, 25]) if late and place in self.rows else 0
            rows[place] = (self.clock - age, f"v{self.random.randrange(1000)}")
        return rows

    def step(self, name):
        """The statement for Grebe, and that for Spark."""
        statement = getattr(self, name)()
        return statement if isinstance(statement, tuple) else (statement, statement)

    def put(self, rows):
        for place, row in rows.items():
            if place not in self.rows or row[0] >= self.rows[place][0]:
                self.rows[place] = row

    def upsert(self):
        rows = self.batch(late=True)
        self.put(rows)
        return f"INSERT INTO {{t}} {select(rows)}"

    def update(self):
        rest = self.random.randrange(3)
        for (key, p), (ts, v) in self.rows.items():
            if key % 3 == rest:
                self.rows[key, p] = (ts, f"{v}+")
        return f"UPDATE {{t}} SET v = concat(v, '+') WHERE id % 3 = {rest}"

    def delete(self):
        rest = self.random.randrange(4)
        self.rows = {place: row for place, row in self.rows.items() if place[0] % 4 != rest}
        return f"DELETE FROM {{t}} WHERE id % 4 = {rest}"

    def merge(self):
        rows = self.batch()
        gone = {place for place in rows if place in self.rows and place[0] < 3}
        self.put(rows)
        self.rows = {place: row for place, row in self.rows.items() if place not in gone}
        return (
            f"MERGE INTO {{t}} t USING ({select(rows)}) s ON t.id = s.id AND t.p = s.p "
            "WHEN MATCHED AND s.id < 3 THEN DELETE "
            "WHEN MATCHED AND s.id >= 3 THEN UPDATE SET id = s.id, ts = s.ts, v = s.v, p = s.p "
            "WHEN NOT MATCHED THEN INSERT (id, ts, v, p) VALUES (s.id, s.ts, s.v, s.p)"
        )

    def overwrite(self):
        p = self.random.choice("ab")
        self.rows = {place: row for place, row in self.rows.items() if place[1] != p}
        rows = self.batch(p)
        self.put(rows)
        return f"INSERT OVERWRITE TABLE {{t}} PARTITION (p = '{p}') {select(rows, 'id, ts, v')}"

    def compact(self):
        if self.kind == "cow":
            return self.clean()
        extent = self.random.choice(["minor", "major"])
        at_once = "options => 'hoodie.compact.inline.max.delta.commits=1'"
        return (
            f"ALTER TABLE {{t}} COMPACT '{extent}' AND WAIT",
            f"CALL run_compaction(op => 'scheduleandexecute', table => '{{t}}', {at_once})",
        )

    def cluster(self):
        return "CALL run_clustering(table => '{t}', order => 'v')"

    def clean(self):
        return "CALL run_clean(table => '{t}', retain_commits => 1)"

    def steps(self):
        """Each kind of step at least once."""
        names = CHANGES + SERVICES
        return ["upsert", *self.random.sample(names, len(names))]


def select(rows, columns="id, ts, v, p"):
    tuples = (f"({key}, CAST({ts} AS BIGINT), '{v}', '{p}')" for (key, p), (ts, v) in rows.items())
    given = f"(VALUES {', '.join(tuples)}) AS given (key, ts, v, p)"
    return f"SELECT {columns.replace('id', 'CAST(key AS INT) AS id')} FROM {given}"


@pytest.mark.parametrize("seed", SEEDS)
def test_one_script_on_each_engine_gives_four_equal_readings(new_table, kind, seed):
    ours = new_table().create_in_grebe(kind, COLUMNS, partition="p")
    theirs = new_table().create_in_spark(kind, COLUMNS, partition="p").attach()
    script = Script(seed, kind)
    for name in script.steps():
        for_grebe, for_spark = script.step(name)
        print(for_spark)
        ours.in_grebe(for_grebe)
        theirs.in_spark(for_spark, **UPSERT)
        assert ours.agreed_rows() == theirs.agreed_rows() == script.expected()


@pytest.mark.parametrize("seed", SEEDS)
def test_one_table_goes_back_and_forth(table, kind, seed):
    """Spark has its default settings, with which it builds a metadata table each time."""
    table.create_in_spark(kind, COLUMNS, partition="p", quiet=False)
    script = Script(seed, kind)
    for_spark, for_grebe = ["upsert", "delete", "compact", "clean"], script.steps()
    for turn in range(2):
        for name in for_spark if turn else ["upsert"]:
            table.in_spark(script.step(name)[1], **UPSERT)
        table.attach().expect(script.expected())
        table.refuses("DELETE FROM {t} WHERE id = 0", "delete_metadata_table")
        table.in_grebe("CALL delete_metadata_table(table => '{t}')")
        for name in [*for_grebe[turn::2], "upsert"]:
            table.in_grebe(script.step(name)[0])
        table.expect(script.expected())
        table.detach()

    # Every key, so that one which Spark's index did not find would be doubled.
    script.rows = dict.fromkeys(script.rows, (script.clock, "last"))
    table.write_in_spark(select(script.rows))
    table.attach().expect(script.expected())
