"""Bar charts of measurements."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from emu.errors import EmuError, one_of
from emu.files import write_files


def check_plot_path(path: Path) -> None:
    """Rejects what `save_bars` would, before anything is measured."""
    kinds = (".svg", ".png", ".pdf")
    if path.suffix.lower() not in kinds:
        raise EmuError(f"Cannot plot to {path}. End its name in {one_of(kinds)}.")
    if not path.parent.is_dir():
        raise EmuError(f"Cannot plot to {path}, since its folder does not exist. Create it.")


def save_bars(path: Path, labels: Sequence[str], panels: Mapping[str, Sequence[float]]) -> None:
    """One row for each label, and one panel of bars for each quantity."""
    figure = Figure(figsize=(4 + 4 * len(panels), 1 + 0.22 * len(labels)), layout="constrained")
    rows = range(len(labels))
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, values) in zip(all_axes, panels.items(), strict=True):
        axes.bar_label(axes.barh(rows, values), fmt="%.3g", padding=2, fontsize=8)
        axes.set_title(title, fontsize=10)
        axes.set_yticks(rows, labels, fontsize=8, parse_math=False)
        axes.set_ylim(len(labels) - 0.4, -0.6)
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(content := io.BytesIO(), format=path.suffix[1:].lower())
    write_files({path: content.getvalue()})
