"""A benchmark's results, as Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field


def table(head: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---" if column < text_columns else "--:" for column in range(len(head))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def cell(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


@dataclass(frozen=True)
class Target:
    measure: str
    limit: float
    value: float
    decimals: int

    def row(self) -> list[str]:
        verdict = "met" if self.value <= self.limit else "**missed**"
        return [self.measure, f"{self.limit:g}", cell(self.value, self.decimals), verdict]


@dataclass
class Results:
    """What the parts of one run add up to."""

    sections: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    panels: dict[str, dict[str, float]] = field(default_factory=dict)  # of the chart, by title

    def add(self, title: str, *paragraphs: str) -> None:
        self.sections.append("\n\n".join([f"### {title}", *paragraphs]))

    def markdown(self) -> str:
        rows = [target.row() for target in self.targets]
        summary = ["### Targets\n\n" + table(["Measure", "At most", "Measured", ""], rows)]
        return "\n\n".join((summary if rows else []) + self.sections)
