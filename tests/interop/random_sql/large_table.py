"""A table of several row groups, and the random statements that let a scan leave some of it out."""

import datetime
import decimal

import numpy as np
import pyarrow as pa

ROWS = 90_000
# Longer than the bounds that Parquet keeps.
LONG = "é" * 40
WORDS = ["", "a", "ab", "a b", "B", "é", "100%", "a_b", "zebra"]
COLUMNS = """id BIGINT NOT NULL, part INT NOT NULL, rising INT, few INT, price DECIMAL(9,2),
odd DOUBLE, day DATE, word STRING, tag STRING, note STRING, sparse STRING, flag BOOLEAN"""


def rows(ids, seed):
    """`rising`, `day` and `note` follow the ids, so that statistics tell row groups apart."""
    rng, count = np.random.default_rng(seed), len(ids)

    def some_null(values, share=0.05, kind=None):
        return pa.array(values, kind, mask=rng.random(count) < share)

    odd = rng.choice([-np.inf, -1.5, -0.0, 0.0, 2.25, np.inf], count)
    prices = np.array([decimal.Decimal(int(it)) / 100 for it in rng.integers(-999, 99_999, count)])
    return pa.table(
        {
            "id": ids,
            "part": (ids >= ROWS - 9000).astype("int32"),
            "rising": some_null((ids + rng.integers(0, 50, count)).astype("int32")),
            "few": some_null(rng.integers(0, 3000, count, dtype="int32")),
            "price": some_null(prices, kind=pa.decimal128(9, 2)),
            "odd": some_null(np.where(rng.random(count) < 0.001, np.nan, odd)),
            "day": pa.array((ids // 100).astype("int32"), pa.date32()),
            "word": some_null(rng.choice(WORDS, count)),
            "tag": [f"t{it}" for it in rng.integers(0, 300, count) + ids // 30_000],
            "note": some_null(np.array([f"{LONG}{it:06} {WORDS[it % 9]}" for it in ids])),
            "sparse": pa.array(np.full(count, "late"), mask=ids < 70_000),
            "flag": some_null(rng.random(count) < 0.5),
        }
    )


class Statements:
    """`names` gives the present name of each column that has been renamed."""

    def __init__(self, random, names, table="t"):
        self.random, self.pick, self.names, self.table = random, random.choice, names, table

    def value(self, column):
        id = self.random.randrange(-100, ROWS + 1000)
        return {
            "id": id,
            "rising": id,
            "part": self.pick([0, 1]),
            "few": id % 3000,
            "price": decimal.Decimal(id) / 100,
            "odd": f"CAST('{self.pick(['nan', 'inf', '-inf', 0.0, 2.25, 3])}' AS DOUBLE)",
            "day": f"DATE '{datetime.date(1970, 1, 1) + datetime.timedelta(id // 100)}'",
            "word": f"'{self.pick(WORDS)}'",
            "tag": f"'t{id % 310}'",
            "note": f"'{LONG}{id:06} {WORDS[id % 9]}'",
            "sparse": self.pick(["'late'", "'other'"]),
            "flag": self.pick(["true", "false"]),
        }[column]

    def column(self, choices="id part rising few price odd day word tag note sparse flag"):
        column = self.pick(choices.split())
        return column, self.names.get(column, column)

    def term(self):
        (column, name), (_, text) = self.column(), self.column("word tag note sparse")
        one, other = self.value(column), self.value(column)
        pattern = self.pick(["%a%", "%a%b", "t%1%", "%é%12%3 %", "%e%a%", "a_b", "%00%0%", "t2%"])
        return self.pick(
            [
                f"{name} = {one}",
                f"{name} {self.pick(['<', '<=', '>', '>=', '<>'])} {one}",
                f"{name} BETWEEN {one} AND {other}",
                f"{name} {self.pick(['IN', 'NOT IN'])} ({one}, {other}, {self.value(column)})",
                f"{name} IS {self.pick(['', 'NOT '])}NULL",
                f"({name} IS {self.pick(['', 'NOT '])}DISTINCT FROM {one})",
                f"{text} {self.pick(['LIKE', 'NOT LIKE', 'ILIKE'])} '{pattern}'",
            ]
        )

    def condition(self):
        a, b, c = self.term(), self.term(), self.term()
        return self.pick([a, a, f"{a} AND {b}", f"({a} OR {b}) AND {c}", f"NOT ({a}) AND {b}"])

    def where(self):
        return self.pick(["", f"WHERE {self.condition()}"])

    def totals(self):
        return f"count(*), sum(id), sum(price), min({self.column('rising day')[1]}), count(word)"

    def filtered(self):
        return f"SELECT {self.totals()} FROM {self.table} WHERE {self.condition()}"

    def top(self):
        order = (
            f"{self.column()[1]} {self.pick(['ASC', 'DESC'])} NULLS {self.pick(['FIRST', 'LAST'])}"
        )
        limit = f"LIMIT {self.pick([1, 10, 300])} OFFSET {self.pick([0, 0, 5, 20_000])}"
        return f"SELECT * FROM {self.table} {self.where()} ORDER BY {order}, id DESC {limit}"

    def grouped(self):
        keys = {self.column("word tag tag sparse part")[1] for _ in range(self.pick([1, 1, 2]))}
        keys = ", ".join(sorted(keys))
        totals = self.pick(
            [
                "count(*), sum(id), sum(price)",
                "count(odd), max(day), sum(id * 2) FILTER (WHERE flag), sum(id * 2 + part)",
                f"count(DISTINCT {self.column('word tag')[1]})",
                self.totals(),
            ]
        )
        return f"SELECT {keys}, {totals} FROM {self.table} {self.where()} GROUP BY {keys}"

    def joined(self):
        column, name = self.column("id id rising few price day tag note")
        values = [self.value(column) for _ in range(self.pick([1, 5, 40]))]
        rows = ", ".join(f"({it})" for it in [*values, self.pick([values[0], "NULL"])])
        small, table = f"(VALUES {rows}) AS s(k)", f"(SELECT * FROM {self.table} {self.where()}) b"
        return self.pick(
            [
                f"SELECT {self.totals()} FROM {small} JOIN {table} ON k = {name}",
                f"SELECT {self.totals()} FROM {small} LEFT JOIN {table} ON k = {name}",
                f"SELECT {self.totals()} FROM {table} LEFT JOIN {small} ON k = {name}",
                f"SELECT {self.totals()} FROM {table} WHERE {name} IN (SELECT k FROM {small})",
                f"SELECT {self.totals()} FROM {table} WHERE {name} NOT IN (SELECT k FROM {small})",
                f"SELECT k FROM {small} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE k = {name})",
            ]
        )

    def query(self):
        return self.pick([self.filtered, self.top, self.grouped, self.joined])()

    def write(self):
        ids = self.random.sample(range(ROWS), self.pick([3, 60]))
        source = f"(VALUES {', '.join(f'({it})' for it in ids)}) AS s(k)"
        few = f"{self.names.get('few', 'few')} < {self.random.randrange(100)}"
        rising = self.names.get("rising", "rising")
        return self.pick(
            [
                f"UPDATE t SET {rising} = -id, word = 'zz' WHERE {few} AND {self.condition()}",
                f"DELETE FROM t WHERE {few} AND {self.condition()}",
                f"MERGE INTO t USING {source} ON id = k WHEN MATCHED THEN UPDATE SET price = 12.5",
            ]
        )
