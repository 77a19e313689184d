"""Plays one seed's statements on both engines, and compares their answers."""

import datetime
import decimal
import math
import random
import re
from collections import Counter

import duckdb
from adbc_driver_flightsql import dbapi

from .dialect import for_duckdb, for_grebe
from .statements import Generator
from .tables import TABLES

OVERFLOW = re.compile("INVALID_ARGUMENT.*([Oo]verflow|too large|out of range|does not fit)")
# The one documented refusal that these statements can meet.
UNSTEADY = "subquery on outer values that depend on LIMIT"


def comparable(value):
    """Numbers are equal by value, whatever their type."""
    if value is None:
        return (0, 0)
    if isinstance(value, float) and math.isnan(value):
        return (2, 0)
    if isinstance(value, datetime.datetime):
        return (1, value.replace(tzinfo=None))
    if isinstance(value, float | decimal.Decimal):
        return (1, decimal.Decimal(value))
    return (1, value)


def normalized(rows, in_order):
    rows = [tuple(map(comparable, row)) for row in rows]
    return rows if in_order else sorted(rows)


def shown(rows):
    return [tuple(str(value) if is_given else None for is_given, value in row) for row in rows]


class Trial:
    """The tables of one seed, in a database of their own."""

    def __init__(self, connection, seed):
        self.cursor, self.seed = connection.cursor(), seed
        self.random = random.Random(seed)
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        self.duck = duckdb.connect(config={"threads": 1, **offline})
        self.outcomes, self.differences = Counter(), []

    def __enter__(self):
        self.grebe(f"CREATE DATABASE seed{self.seed}")
        self.grebe(f"USE seed{self.seed}")
        for table in TABLES:
            for sql in [table.create(), *table.fill(self.random)]:
                self.grebe(sql)
                self.duck.execute(for_duckdb(sql))
        return self

    def __exit__(self, *_):
        self.grebe("USE default")
        self.grebe(f"DROP DATABASE seed{self.seed} CASCADE")
        self.cursor.close()
        self.duck.close()

    def grebe(self, sql):
        self.cursor.execute(for_grebe(sql))
        columns = self.cursor.fetch_arrow_table().columns
        return list(zip(*(it.to_pylist() for it in columns), strict=True))

    def play(self, count):
        """Stops early if a write leaves the engines with different tables."""
        while self.outcomes["compared"] < count:
            statement = Generator(self.random).statement()
            if difference := self.compare(statement):
                self.differences.append(
                    f"seed {self.seed}: {for_grebe(statement.sql)}\n{difference}"
                )
                if statement.changes:
                    return

    def compare(self, statement):
        try:
            expected = self.duckdb_answer(statement)
        except duckdb.Error:
            self.outcomes["refused by DuckDB"] += 1
            return None
        self.outcomes["compared"] += 1
        try:
            found = self.grebe(statement.sql)
        except dbapi.Error as error:
            self.duck.rollback()
            if statement.may_overflow and OVERFLOW.search(str(error)):
                self.outcomes["overflows"] += 1
                return None
            if UNSTEADY in str(error):
                self.outcomes["refused by Grebe"] += 1
                return None
            return f"Grebe: {error}"
        if statement.changes:
            found = [found[0][0], self.grebe(f"SELECT * FROM {statement.changes}")]
            self.outcomes["writes"] += 1
        found = self.answer(statement, found)
        if found != expected and found == self.second_opinion(statement):
            self.outcomes["DuckDB's optimizer at fault"] += 1
            expected = found
        self.duck.commit()
        self.outcomes["with rows"] += bool(found)
        return None if found == expected else f"Grebe:  {shown(found)}\nDuckDB: {shown(expected)}"

    def duckdb_answer(self, statement):
        """Leaves a transaction open, unless it fails."""
        self.duck.begin()
        try:
            rows = self.duck.execute(for_duckdb(statement.sql)).fetchall()
            if statement.changes:
                rows = [rows[0][0], self.duck.execute(f"FROM {statement.changes}").fetchall()]
        except duckdb.Error:
            self.duck.rollback()
            raise
        return self.answer(statement, rows)

    def second_opinion(self, statement):
        """DuckDB has bugs too. Without its optimizer it has fewer."""
        self.duck.rollback()
        self.duck.execute("PRAGMA disable_optimizer")
        try:
            return self.duckdb_answer(statement)
        except duckdb.Error:
            self.duck.begin()
            return None
        finally:
            self.duck.execute("PRAGMA enable_optimizer")

    @staticmethod
    def answer(statement, rows):
        """That of a write is its count, and then the rows of its table."""
        if statement.changes:
            count, table = rows
            return [(comparable(count),), *normalized(table, in_order=False)]
        return normalized(rows, statement.in_order)
