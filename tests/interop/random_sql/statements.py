"""Random queries and writes. Each has one right answer: every LIMIT and frame has a total order."""

import itertools
from dataclasses import dataclass

from .dialect import with_total_of_nothing
from .expressions import Expressions, Scope
from .tables import COLUMNS, TABLES

JOINS = ["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
SET_OPERATIONS = ["UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]
FRAME_BOUNDS = [
    *("UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW"),
    *("1 FOLLOWING", "3 FOLLOWING", "UNBOUNDED FOLLOWING"),
]


@dataclass(frozen=True)
class Statement:
    sql: str
    may_overflow: bool
    in_order: bool = False
    changes: str | None = None


def columns_of(alias):
    return [(f"{alias}.{name}", kind) for name, kind in COLUMNS.items()]


class Generator:
    """Makes one statement."""

    def __init__(self, random):
        self.random, self.expressions = random, Expressions(random, self)
        self.pick, self.chance = random.choice, self.expressions.chance
        self.numbers = itertools.count()
        # Bounds the size of the statement, and the rows of its joins.
        self.relations_left = random.choice([2, 3, 3, 4, 5, 7])

    def statement(self):
        scope = Scope([], subqueries=self.pick([0, 1, 1, 1, 2, 2, 3]))
        if self.chance(0.12):
            table = self.pick(TABLES)
            writes = [self.delete, self.update, self.merge if table.is_keyed else self.insert]
            sql = self.pick(writes)(table.name, scope.over(columns_of(table.name)))
            return Statement(sql, self.expressions.may_overflow, changes=table.name)
        kinds, in_order = self.kinds(), self.chance(0.25)
        sql = self.ordered(kinds, scope) if in_order else self.query(kinds, scope)
        return Statement(sql, self.expressions.may_overflow, in_order)

    def kinds(self):
        return [self.expressions.kind() for _ in range(self.random.randint(1, 3))]

    def alias(self):
        # DataFusion's bugs depend on the alphabetical order of aliases too.
        return f"{self.pick('xyz')}{next(self.numbers)}"

    def within_budget(self, scope):
        return scope if self.relations_left > 0 else scope.plain()

    def delete(self, table, scope):
        return f"DELETE FROM {table} WHERE {self.expressions.condition(scope)}"

    def assignment(self, scope):
        column = self.pick(["a", "b", "w", "h", "s"])
        value = self.expressions.value(COLUMNS[column], scope)
        return f"{column} = " + {"a": "({}) % 4", "b": "({}) % 4", "s": "left({}, 2)"}.get(
            column, "{}"
        ).format(value)

    def update(self, table, scope):
        condition = self.expressions.condition(scope)
        return f"UPDATE {table} SET {self.assignment(scope)} WHERE {condition}"

    def insert(self, table, scope):
        rows = self.ordered(["int", "long", "bool"], scope.over([]), "LIMIT 2")
        return f"INSERT INTO {table} (id, a, w, p) SELECT 4, c0 % 4, c1, c2 FROM ({rows}) AS q"

    def merge(self, table, scope):
        source = self.pick([it.name for it in TABLES if it.is_keyed])
        both, alone = scope.over(scope.columns + columns_of("q")), scope.over(columns_of("q"))
        condition = self.expressions.condition
        return (
            f"MERGE INTO {table} USING {source} AS q ON {table}.id = q.id"
            f" WHEN MATCHED AND {condition(both, 1)} THEN DELETE"
            f" WHEN MATCHED AND {condition(both, 1)}"
            f" THEN UPDATE SET {self.assignment(both.plain())}"
            f" WHEN NOT MATCHED AND {condition(alone, 1)} THEN INSERT (id, a, w)"
            " VALUES (q.id, q.b, q.w)"
        )

    def query(self, kinds, scope):
        """Its columns are `c0`, `c1` and so on."""
        if self.relations_left > 1 and self.chance(0.15):
            left, right = self.query(kinds, scope), self.query(kinds, scope)
            return f"({left}) {self.pick(SET_OPERATIONS)} ({right})"
        return self.ordered(kinds, scope) if self.chance(0.15) else self.select(kinds, scope)

    def ordered(self, kinds, scope, limit=None):
        names = self.random.sample([f"c{it}" for it in range(len(kinds))], len(kinds))
        limits = ["", "LIMIT 1", "LIMIT 3", "LIMIT 2 OFFSET 1", "OFFSET 2", "LIMIT 0"]
        limit = limit or self.random.choices(limits, [4, 4, 4, 4, 2, 1])[0]
        return f"{self.select(kinds, scope)} ORDER BY {self.order(names)} {limit}"

    def order(self, keys):
        ways = ["NULLS FIRST", "NULLS LAST", "DESC NULLS FIRST", "DESC NULLS LAST"]
        return ", ".join(f"{key} {self.pick(ways)}" for key in keys)

    def scalar(self, kind, scope):
        if self.chance(0.3):
            return self.ordered([kind], scope, self.pick(["LIMIT 1", "LIMIT 1 OFFSET 1"]))
        return self.select([kind], scope, is_total=True)

    def select(self, kinds, scope, is_total=False):
        is_windowed = not is_total and self.chance(0.12)
        if is_windowed:
            source, columns = self.derived(scope, [*kinds, "int"])
        else:
            source, columns = self.source(scope)
        scope = self.within_budget(scope.over(columns))
        conditions = [self.expressions.condition(scope)] if self.chance(0.5) else []
        while scope.outer and self.chance(0.2 if len(conditions) > 1 else 0.55):
            conditions.append(self.expressions.link(columns, scope.outer))
        clauses = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        scope = self.within_budget(scope)
        if is_windowed:
            values = self.windows(kinds, scope)
        elif is_total or self.chance(0.25):
            values, grouping = self.grouped(kinds, scope, is_total)
            clauses += grouping
        else:
            values = [self.expressions.value(kind, self.within_budget(scope)) for kind in kinds]
        items = ", ".join(f"{value} AS c{place}" for place, value in enumerate(values))
        return f"SELECT {'DISTINCT ' if self.chance(0.1) else ''}{items} FROM {source}{clauses}"

    def grouped(self, kinds, scope, is_total):
        likely = [it for it in scope.columns if it[1] in [*kinds, "int"]]
        count = 0 if is_total else min(len(likely), self.pick([0, 1, 1, 2]))
        keys, used = self.random.sample(likely, count), set()
        totals = [(self.expressions.aggregate(it, scope, used), it) for it in [*kinds, "int"]]
        totals = [it for it in totals if it[0]]
        names = ", ".join(name for name, _ in keys)
        clauses = f" GROUP BY {names}" if keys else ""
        if has_sets := keys and self.chance(0.25):
            sets = [f"ROLLUP ({names})", f"CUBE ({names})", f"GROUPING SETS (({names}), ())"]
            clauses = f" GROUP BY {self.pick(sets)}"
            # In a correlated subquery without rows, DuckDB gives NULL for it.
            totals += [] if scope.outer else [(f"grouping({keys[-1][0]})", "int")]
        # Subqueries here see only the keys.
        results = Scope(keys + totals, scope.outer)
        values = [self.expressions.value(kind, results, 1) for kind in kinds]
        # Without an aggregate it would be a plain query.
        if not keys and not any(total in value for total, _ in totals for value in values):
            clauses += " HAVING count(*) >= 0"
        elif self.chance(0.3):
            seen = self.pick([results, self.within_budget(scope.over(keys))])
            clauses += f" HAVING {self.expressions.condition(seen, 1)}"
        if scope.outer and (has_sets or not keys):
            clauses = with_total_of_nothing(clauses)
        return values, clauses

    def windows(self, kinds, scope):
        values = [self.expressions.leaf(kind, scope) for kind in kinds]
        place = self.random.randrange(len(kinds))
        kind, names = kinds[place], [name for name, _ in scope.columns]
        self.random.shuffle(names)
        partition = f"PARTITION BY {self.pick(names)}" if self.chance(0.5) else ""
        total, partial = self.order(names), self.order(names[:1])
        argument = scope.columns[place][0]
        start = self.random.randrange(len(FRAME_BOUNDS) - 1)
        end = self.random.randrange(max(start, 1), len(FRAME_BOUNDS))
        frame = f"BETWEEN {FRAME_BOUNDS[start]} AND {FRAME_BOUNDS[end]}"
        numbers = [name for name, its in scope.columns if its in ("int", "long", "decimal")]
        frames = [
            "",
            f"ORDER BY {partial}",
            f"ORDER BY {total} ROWS {frame}",
            f"ORDER BY {self.order([self.pick(numbers)])} RANGE {frame}",
        ]
        calls = [
            (f"{self.pick(['lag', 'lead'])}({argument}, {self.pick('12')})", f"ORDER BY {total}"),
            (f"{self.pick(['first_value', 'last_value'])}({argument})", frames[2]),
        ]
        if function := self.expressions.aggregate(kind, scope.local(), set(), is_window=True):
            calls += [(function, it) for it in frames]
        if kind == "int":
            calls += [("row_number()", f"ORDER BY {total}"), ("ntile(2)", f"ORDER BY {total}")]
            calls += [(it, f"ORDER BY {partial}") for it in ("rank()", "dense_rank()")]
        function, order = self.pick(calls)
        values[place] = f"{function} OVER ({partition} {order})"
        if function.startswith(("row_number", "ntile", "rank", "dense_rank")):
            values[place] = f"CAST({values[place]} AS BIGINT)"
        return values

    def source(self, scope):
        if self.relations_left > 1 and self.chance(0.05):
            return self.join_by_name(scope)
        source, columns = self.relation(scope)
        for _ in range(2):
            if self.relations_left <= 0 or not self.chance(0.3):
                break
            if self.chance(0.1):
                lateral = Scope([], columns + scope.outer, scope.subqueries - 1)
                right, added = self.derived(lateral, self.kinds())
                source += f" {self.pick(['JOIN', 'LEFT JOIN'])} LATERAL {right} ON true"
            else:
                right, added = self.relation(scope)
                join, on = self.pick(JOINS), self.expressions.link(columns, added)
                if self.chance(0.3):
                    both = scope.over(columns + added)
                    both = self.within_budget(both) if join == "JOIN" else both.local()
                    on += (
                        f" {self.pick(['AND', 'AND', 'OR'])} {self.expressions.condition(both, 1)}"
                    )
                source += f" {join} {right} ON {on}"
            columns = columns + added
        return source, columns

    def join_by_name(self, scope):
        """Its bare names are for this query alone, as they would be ambiguous further in."""
        (left, ours), (right, theirs) = self.table(), self.table()
        names = self.random.sample(["id", "a", "s", "d"], self.random.randint(1, 2))
        columns = [(name, COLUMNS[name]) for name in names] + self.random.sample(ours + theirs, 4)
        items = ", ".join(f"{name} AS c{place}" for place, (name, _) in enumerate(columns))
        join = f"{left} {self.pick(JOINS)} {right} USING ({', '.join(names)})"
        only = (
            self.expressions.condition(scope.over(columns).plain()) if self.chance(0.3) else "true"
        )
        return self.named(f"SELECT {items} FROM {join} WHERE {only}", [it for _, it in columns])

    def relation(self, scope):
        if self.relations_left > 0 and self.chance(0.25):
            return self.derived(scope, [*self.kinds(), "int"])
        return self.table()

    def table(self):
        self.relations_left -= 1
        alias = self.alias()
        return f"{self.pick(TABLES).name} AS {alias}", columns_of(alias)

    def derived(self, scope, kinds):
        self.relations_left -= 1
        return self.named(self.query(kinds, scope.over([])), kinds)

    def named(self, query, kinds):
        alias = self.alias()
        columns = [(f"{alias}.c{place}", kind) for place, kind in enumerate(kinds)]
        return f"({query}) AS {alias}", columns
