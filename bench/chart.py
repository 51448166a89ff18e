"""Draws docs/matmul.svg from the figures that `make bench` leaves in build/. Needs Matplotlib."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
OURS, THEIRS = "#1f6fb2", "#b0b0b0"


def main() -> None:
    device, rows = json.loads((ROOT / "build/matmul.json").read_text())
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kernbind", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 7.5), layout="constrained")
    groups = list(dict.fromkeys(row[0] for row in rows))
    places = [i + groups.index(row[0]) for i, row in enumerate(rows)]
    _, names, ours, theirs = zip(*rows, strict=True)
    axes.barh([y - 0.2 for y in places], ours, 0.4, color=OURS, label="kb.ops.matmul")
    axes.barh([y + 0.2 for y in places], theirs, 0.4, color=THEIRS, label="cuBLAS float32")
    for y, own, peer in zip(places, ours, theirs, strict=True):
        axes.text(max(own, peer) + 2, y, f"{own / peer:.2f}x", va="center")
    for group in groups:
        top = places[[row[0] for row in rows].index(group)]
        axes.text(-2, top - 0.9, group, ha="right", va="center", weight="bold")
    axes.set_yticks(places, names)
    axes.set_ylim(places[-1] + 0.8, -1.6)
    axes.set_xlim(0, max(ours) * 1.1)
    axes.set_xlabel(f"TFLOP/s for M x N x K, on an {device}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(ROOT / "docs/matmul.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
