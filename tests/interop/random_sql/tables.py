"""Small tables with many NULLs, many equal values and some extreme ones."""

from dataclasses import dataclass

from .dialect import exact

BIGINT_MAX = 2**63 - 1


def whole(values, grebe_type):
    return [f"CAST('{it}' AS {exact(grebe_type)})" for it in values]


VALUES = {
    "int": ["-2", "-1", "0", "1", "1", "2", "2", "3", "5"],
    "decimal": ["-1.50", "0.00", "0.25", "1.00", "1.25", "1.75", "2.00"],
    # Their sums are exact, in any order.
    "double": [f"CAST('{it}' AS DOUBLE)" for it in [-1.5, 0.0, -0.0, 0.25, 1.0, 2.0, 2.5]],
    "text": ["''", "'a'", "'a'", "'A'", "'ab'", "'b'", "'a '", "'%'", "'1'", "'é'"],
    "bool": ["true", "false"],
    "date": [f"DATE '{it}'" for it in ["0100-01-01", "1969-12-31", "2026-01-31", "9990-12-31"]],
    "time": [
        f"TIMESTAMP '{it}'"
        for it in [
            "1600-02-29 12:00:00",
            "1969-12-31 23:59:59.5",
            "2026-01-31 00:00:00",
            "2026-01-31 10:30:00",
            "9990-12-31 23:59:59.999999",
        ]
    ],
    "long": whole([-BIGINT_MAX - 1, -BIGINT_MAX, -1, 0, 2, 2**53 + 1, BIGINT_MAX], "BIGINT"),
    "huge": whole([1 - 10**38, -(6 * 10**37), 0, 1, 5 * 10**37, 10**38 - 1], "DECIMAL(38,0)"),
    "odd": [f"CAST('{it}' AS DOUBLE)" for it in ["-inf", -1e308, 0.0, 5e-324, 1e308, "inf", "nan"]],
}
TYPES = {
    "int": "BIGINT",
    "decimal": "DECIMAL(10,2)",
    "double": "DOUBLE",
    "text": "STRING",
    "bool": "BOOLEAN",
    "date": "DATE",
    "time": "TIMESTAMP",
    "long": exact("BIGINT"),
    "huge": exact("DECIMAL(38,0)"),
    "odd": "DOUBLE",
}
COLUMNS = {
    "id": "int",
    "a": "int",
    "b": "int",
    "d": "decimal",
    "f": "double",
    "s": "text",
    "p": "bool",
    "dt": "date",
    "ts": "time",
    "w": "long",
    "h": "huge",
    "o": "odd",
}
DECLARED = {"id": "BIGINT NOT NULL", "a": "INT", "b": "SMALLINT"}


@dataclass(frozen=True)
class Table:
    name: str
    clauses: str
    is_keyed: bool = True

    def create(self):
        columns = (f"{name} {DECLARED.get(name, TYPES[kind])}" for name, kind in COLUMNS.items())
        return f"CREATE TABLE {self.name} ({', '.join(columns)}) «{self.clauses}¦»"

    def fill(self, random):
        """In two writes, so that merge-on-read has a log."""
        keys = random.sample(range(9), random.choice([0, 1, 3, 5, 6, 7, 8]))
        nulls = {name: random.choice([0, 0.2, 0.2, 0.5]) for name in COLUMNS}

        def row(key):
            values = (
                "NULL" if random.random() < nulls[name] else random.choice(VALUES[kind])
                for name, kind in list(COLUMNS.items())[1:]
            )
            return f"({key}, {', '.join(values)})"

        parts = [part for part in (keys[:4], keys[4:]) if part]
        return [f"INSERT INTO {self.name} VALUES {', '.join(map(row, part))}" for part in parts]


TABLES = [
    Table("r", "CLUSTERED BY (id) INTO 3 BUCKETS TBLPROPERTIES (type = 'mor', primaryKey = 'id')"),
    Table("t", "TBLPROPERTIES (type = 'cow', primaryKey = 'id')"),
    Table("u", "PARTITIONED BY (p) TBLPROPERTIES (type = 'mor')", is_keyed=False),
]
