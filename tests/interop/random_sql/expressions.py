"""Random expressions of a given type."""

from dataclasses import dataclass, field

from .dialect import INTEGER_DIVISION, days, truncated
from .tables import TYPES, VALUES

KINDS = ["int"] * 12 + ["text", "decimal", "bool"] * 2 + list(TYPES)
COMPARISONS = ["=", "=", "=", "<>", "<", "<=", ">", ">="]
# The other types that a value is compared with.
COMPARABLE = {
    "int": ["decimal", "double"],
    "decimal": ["int", "double"],
    "double": ["int", "decimal", "odd"],
    "date": ["time"],
    "time": ["date"],
    "long": ["int"],
}


@dataclass(frozen=True)
class Scope:
    """What an expression may name, as pairs of text and type."""

    columns: list
    outer: list = field(default_factory=list)
    subqueries: int = 0

    def inside(self):
        """For a subquery, before it has columns of its own."""
        return Scope([], self.columns + self.outer, self.subqueries - 1)

    def over(self, columns):
        return Scope(columns, self.outer, self.subqueries)

    def plain(self):
        return Scope(self.columns, self.outer)

    def local(self):
        return Scope(self.columns)


class Expressions:
    def __init__(self, random, queries):
        self.random, self.queries = random, queries
        self.may_overflow = False

    def chance(self, probability):
        return self.random.random() < probability

    def kind(self):
        return self.random.choice(KINDS)

    def leaf(self, kind, scope):
        pools = [scope.outer, scope.columns] if self.chance(0.2) else [scope.columns]
        for pool in pools:
            if (names := [name for name, its in pool if its == kind]) and self.chance(0.88):
                return self.random.choice(names)
        return self.constant(kind)

    def constant(self, kind):
        if self.chance(0.08):
            return f"CAST(NULL AS {TYPES[kind]})"
        return f"({self.random.choice(VALUES[kind])})"

    def value(self, kind, scope, depth=2):
        if depth <= 0 or self.chance(0.55):
            return self.leaf(kind, scope)
        if kind == "bool":
            return self.condition(scope, depth)

        def part(its=kind):
            return self.value(its, scope, depth - 1)

        forms = [
            lambda: f"coalesce({part()}, {part()})",
            lambda: f"CASE WHEN {self.condition(scope, depth - 1)} THEN {part()} ELSE {part()} END",
            lambda: f"CASE {part('int')} WHEN {part('int')} THEN {part()} END",
            lambda: f"nullif({part()}, {part()})",
            *self.computations(kind, part),
        ]
        if scope.subqueries > 0:
            forms += [lambda: f"({self.queries.scalar(kind, scope.inside())})"] * 4
        return self.random.choice(forms)()

    def computations(self, kind, part):
        pick = self.random.choice

        def extreme(form):
            self.may_overflow = True
            return form

        return {
            "int": [
                lambda: f"(CAST({part()} AS BIGINT) {pick('+-*')} {part()})",
                lambda: f"({part()} {pick('+-')} {self.constant('int')})",
                lambda: f"({part()} {pick([INTEGER_DIVISION, '%'])} nullif({part()}, 0))",
                lambda: f"(- {part()})",
                lambda: f"(- ({part()} {pick('&|')} {part()}))",
                lambda: f"{pick(['greatest', 'least'])}({part()}, {part()})",
                lambda: truncated(part(pick(["decimal", "double"]))),
                lambda: f"CAST(length({part('text')}) AS BIGINT)",
                lambda: f"CAST(extract({pick(['year', 'month'])} FROM {part('time')}) % 7 AS INT)",
            ],
            "decimal": [
                lambda: f"({part()} {pick('+-')} {part(pick(['int', 'decimal']))})",
                lambda: f"({part()} % {pick('12')})",
                lambda: f"CAST({part('int')} AS DECIMAL(18,2))",
                lambda: f"{pick(['-', 'abs'])} ({part()})",
            ],
            "double": [
                lambda: f"({part()} {pick('+-*')} {part(pick(['int', 'double', 'decimal']))})",
                lambda: f"(- {part()})",
            ],
            "text": [
                lambda: f"({part()} || {part()})",
                lambda: f"{pick(['upper', 'lower', 'trim'])}({part()})",
                lambda: f"CAST({part('int')} AS STRING)",
            ],
            "date": [
                lambda: f"({part()} {pick('+-')} {days(self.constant('int'))})",
                lambda: f"CAST({part('time')} AS DATE)",
            ],
            "time": [
                lambda: f"({part()} {pick('+-')} INTERVAL '{pick(['1 day', '1 month'])}')",
                lambda: f"({part('date')} {pick('+-')} INTERVAL '90 minutes')",
                lambda: (
                    f"date_trunc('{pick(['year', 'month', 'week', 'day', 'second'])}', {part()})"
                ),
            ],
            "long": [
                lambda: extreme(f"({part()} {pick('+-*')} {part(pick(['int', 'long']))})"),
                lambda: extreme(f"{pick(['-', 'abs'])} ({part()})"),
            ],
            "huge": [lambda: extreme(f"({part()} {pick('+-')} {part(pick(['int', 'huge']))})")],
        }.get(kind, [])

    def condition(self, scope, depth=2):
        pick, kind = self.random.choice, self.kind()
        other = pick(COMPARABLE.get(kind, [kind])) if self.chance(0.2) else kind

        def part(its=kind):
            return self.value(its, scope, depth - 1)

        def inner():
            return self.condition(scope, depth - 1)

        def negation():
            return pick(["", "NOT "])

        def listed():
            item = self.constant if self.chance(0.8) else part
            items = ", ".join(item(kind) for _ in range(self.random.randint(1, 5)))
            # The parser would take a list that starts with a subquery for a subquery.
            return f"{self.constant(kind)}, {items}" if "SELECT" in items else items

        def two_lists():
            tests = (f"{operand} {negation()}IN ({listed()})" for operand in [part()] * 2)
            return f" {pick(['AND', 'OR'])} ".join(tests)

        def rows():
            query = self.queries.query([other], scope.inside())
            # After ANY and ALL, the parser takes no query that starts with a bracket.
            return f"SELECT c0 FROM ({query}) AS q" if query.startswith("(") else query

        forms = [lambda: f"{part()} {pick(COMPARISONS)} {part(other)}"] * 6 + [
            lambda: f"{part()} IS {negation()}NULL",
            lambda: f"{part()} IS {negation()}DISTINCT FROM {part(other)}",
            lambda: f"{part()} {negation()}BETWEEN {part()} AND {part()}",
            lambda: f"{part()} {negation()}IN ({listed()})",
            lambda: f"{part('text')} {negation()}LIKE '{pick(['%', 'a%', '_', 'a', '%b'])}'",
            lambda: f"{part('time')} - {part('time')} {pick('<>')} INTERVAL '10 hours'",
            lambda: self.leaf("bool", scope),
            two_lists,
        ]
        if depth > 0:
            forms += [lambda: f"{inner()} {pick(['AND', 'OR'])} {inner()}"] * 6 + [
                lambda: f"NOT {inner()}",
                lambda: f"NOT {inner()}",
                lambda: f"{inner()} IS {negation()}{pick(['NULL', 'TRUE', 'FALSE'])}",
                lambda: f"CASE WHEN {inner()} THEN {inner()} ELSE {inner()} END",
            ]
        if scope.subqueries > 0:
            forms += [
                lambda: f"{part()} {negation()}IN ({rows()})",
                lambda: f"{part()} {negation()}IN ({rows()})",
                lambda: f"{negation()}EXISTS ({rows()})",
                lambda: f"{part()} {pick(COMPARISONS)} {pick(['ANY', 'ALL'])} ({rows()})",
            ] * 4
        return f"({pick(forms)()})"

    def link(self, left, right):
        """A comparison between two sets of columns, as joins and correlated subqueries have."""
        kind = self.kind() if self.chance(0.3) else "int"
        operator = self.random.choice(["="] * 5 + COMPARISONS + ["IS NOT DISTINCT FROM"] * 2)
        sides = [self.value(kind, Scope(it), 1 if self.chance(0.3) else 0) for it in (left, right)]
        self.random.shuffle(sides)
        return f"({sides[0]} {operator} {sides[1]})"

    def aggregate(self, kind, scope, used, is_window=False):
        """`used` keeps one SELECT from calling a function twice on one column: DataFusion cannot
        tell such calls apart by name if they differ only in a cast or in brackets."""
        pick = self.random.choice
        functions = ["min", "max"]
        functions += {"int": ["count", "count", "sum"], "bool": ["bool_and", "bool_or"]}.get(
            kind, []
        )
        functions += ["sum", "sum"] if kind in ("decimal", "double", "long", "huge") else []
        function = pick(functions)
        its = self.kind() if function == "count" else kind
        names = [it for it, type_ in scope.columns if type_ == its and (function, it) not in used]
        if not names or (function == "count" and self.chance(0.4)):
            return "count(*)" if kind == "int" else None
        argument = pick(names)
        used.add((function, argument))
        if self.chance(0.25):
            argument = f"coalesce({argument}, {self.value(its, scope, 1)})"
        self.may_overflow |= function == "sum" and kind in ("long", "huge")
        distinct = "DISTINCT " if not is_window and self.chance(0.15) else ""
        only = f" FILTER (WHERE {self.condition(scope.local(), 0)})" if self.chance(0.1) else ""
        return f"{function}({distinct}{argument}){only}"
