"""Draws small and large workloads side by side, from the tables that their benchmarks print.

Usage: python -m benchmarks.chart TABLES.md CHART.png

The file holds the output of `benchmarks.gradients` and `benchmarks.large`, as the docs' page does.
"""

import pathlib
import re
import sys

import matplotlib.pyplot as plt

STYLES = {
    "JAX": ("o", "#0072b2"),
    "PyTensor": ("s", "#d55e00"),
    "NumPy value": ("^", "#888888"),
    "by hand": ("D", "#009e73"),
}
#: A panel's title, the column of our time, and the column of each peer's.
PANELS = (
    ("Small: microseconds", "auto", {peer: peer for peer in STYLES}),
    ("Large: milliseconds", "gradient, ms", {"JAX": "JAX gradient"}),
)


def table_with(text, column):
    """The Markdown table that has this column, as `timing.print_table` was given it."""
    for block in re.findall(r"(?:^\|.*\n)+", text, re.M):
        head, _, *rows = (list(map(str.strip, one.split("|")[1:-1])) for one in block.splitlines())
        if column in head:
            return {
                name: {key: float(cell) for key, cell in zip(head[1:], cells, strict=True) if cell}
                for name, *cells in rows
            }
    sys.exit(f"expected a table with the column {column!r}")


def draw_panel(axes, table, ours, peers):
    for peer, column in peers.items():
        marker, colour = STYLES[peer]
        points = [
            (row[column] / row[ours], k) for k, row in enumerate(table.values()) if column in row
        ]
        axes.scatter(*zip(*points, strict=True), marker=marker, color=colour, label=peer, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(table)), table)
    axes.invert_yaxis()
    axes.grid(color="#eeeeee")


def main(source, target):
    text = pathlib.Path(source).read_text(encoding="utf-8")
    figure, panels = plt.subplots(1, 2, figsize=(10, 4.4), sharex=True, layout="constrained")
    for axes, (title, ours, peers) in zip(panels, PANELS, strict=True):
        draw_panel(axes, table_with(text, ours), ours, peers)
        axes.set_title(title, fontsize="medium")
    figure.supxlabel(
        "time, as a multiple of autodiff's value and gradient (left of 1, the peer wins)",
        fontsize="medium",
    )
    handles = panels[0].collections
    figure.legend(handles=handles, loc="outside upper center", ncols=len(STYLES), frameon=False)
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
