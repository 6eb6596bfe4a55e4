"""Draws the headline results as bars. The tables hold the rest."""

from __future__ import annotations

import importlib
from pathlib import Path

OURS, THEIRS, INK = "#1f6feb", "#9aa4b0", "#24292f"


def draw(panels: dict[str, dict[str, float]], path: Path) -> None:
    figures = importlib.import_module("matplotlib.figure")
    figure = figures.Figure(figsize=(4.2 * len(panels), 3), layout="constrained")
    for axes, (title, bars) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items()
    ):
        colours = [OURS if name.startswith("cualloc") else THEIRS for name in bars]
        drawn = axes.barh(list(bars), list(bars.values()), color=colours, height=0.62)
        labels = [f"{value:,.0f}" if value >= 100 else f"{value:.1f}" for value in bars.values()]
        axes.bar_label(drawn, labels, padding=3, color=INK, fontsize=9)
        axes.set_title(title, fontsize=10, color=INK, loc="right")
        axes.invert_yaxis()
        axes.margins(x=0.18)
        axes.tick_params(length=0, labelbottom=False, labelcolor=INK, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Real allocator binaries on a simulated GPU. Shorter is better.", fontsize=9)
    figure.savefig(path, dpi=110, metadata={"Software": None})
