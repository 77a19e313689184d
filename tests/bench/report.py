"""A part's figures and targets, as Markdown and as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

# Figures by column, then by row. A figure that does not exist is absent.
Columns = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Target:
    what: str
    reached: float | None
    bound: float
    relation: str = "at most"
    if_absent: str = "not measured"

    def verdict(self) -> str:
        if self.reached is None:
            return self.if_absent
        holds = {
            "at most": self.reached <= self.bound,
            "under": self.reached < self.bound,
            "at least": self.reached >= self.bound,
        }
        return "met" if holds[self.relation] else "missed"


@dataclass
class Report:
    notes: list[str] = field(default_factory=list)
    tables: dict[str, Columns] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    # Only in the JSON.
    samples: dict[str, Any] = field(default_factory=dict)

    def markdown(self) -> str:
        blocks = [*self.notes, *(figures(title, it) for title, it in self.tables.items())]
        if self.targets:
            rows = (
                [it.what, number(it.reached), f"{it.relation} {number(it.bound)}", it.verdict()]
                for it in self.targets
            )
            blocks.append(table(["Target", "Reached", "Bound", "Verdict"], rows))
        return "\n\n".join(blocks)

    def json(self) -> dict[str, Any]:
        targets = [asdict(it) | {"verdict": it.verdict()} for it in self.targets]
        return asdict(self) | {"targets": targets}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in [head, *rows])
    return "\n".join([first, "|" + "---|" * len(head), *others])


def figures(title: str, columns: Columns) -> str:
    fullest_first = sorted(columns.values(), key=len, reverse=True)
    names = dict.fromkeys(name for column in fullest_first for name in column)
    rows = ([name, *(number(it.get(name)) for it in columns.values())] for name in names)
    return table([title, *columns], rows)
