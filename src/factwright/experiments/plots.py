"""An experiment's table as a picture and as Markdown."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from factwright.files import replacing


def markdown(table: pl.DataFrame, metrics: Sequence[str]) -> str:
    """A table for each data set, without the metrics that it has no figures for."""
    lines = []
    for (data,), part in table.group_by("data", maintain_order=True):
        names = _measured(part, metrics)
        lines += [f"| {data} | " + " | ".join(map(_label, names)) + " |", "|---" * (len(names) + 1) + "|"]
        for row in part.iter_rows(named=True):
            cells = ("–" if row[name] is None else f"{row[name]:.1f}" for name in names)
            lines.append(f"| {row['row']} | " + " | ".join(cells) + " |")
        lines.append("")
    return "\n".join(lines)


def plot_metrics(table: pl.DataFrame, metrics: Sequence[str], title: str, path: Path) -> None:
    """A panel for each data set and metric, with 95% intervals."""
    parts, names = table.partition_by("data", maintain_order=True), _measured(table, metrics)
    figure = Figure(figsize=(2 + 1.8 * len(names), 1 + 0.3 * len(table) + 0.6 * len(parts)), layout="constrained")
    for part, panels in zip(parts, figure.subplots(len(parts), len(names), sharey="row", squeeze=False), strict=True):
        for name, panel in zip(names, panels, strict=True):
            collapsed = name == "perplexity" and (part[name] > 100 * part[name][0]).any()
            panel.set(title=_label(name), xscale="log" if collapsed else "linear", visible=bool(part[name].count()))
            panel.plot(part[name].to_numpy(), part["row"], "o")
            if f"{name}_low" in part.columns:
                panel.hlines(part["row"], part[f"{name}_low"].to_numpy(), part[f"{name}_high"].to_numpy())
            panel.grid(axis="y", alpha=0.3)
        panels[0].set_ylabel(part["data"][0])
        panels[0].invert_yaxis()
    _save(figure, title, path)


def plot_curves(table: pl.DataFrame, metrics: Sequence[str], title: str, path: Path) -> None:
    """A panel for each data set and metric, with a line for each method over the round sizes."""
    parts, names = table.partition_by("data", maintain_order=True), _measured(table, metrics)
    figure = Figure(figsize=(2 + 3 * len(names), 0.5 + 3 * len(parts)), layout="constrained")
    for part, panels in zip(parts, figure.subplots(len(parts), len(names), squeeze=False), strict=True):
        for name, panel in zip(names, panels, strict=True):
            panel.set(title=_label(name), xscale="log", xlabel="Facts written at once")
            for (method,), line in part.filter(pl.col("row") != "Unedited").group_by("row", maintain_order=True):
                sizes = line["round_size"].to_numpy()
                panel.plot(sizes, line[name].to_numpy(), "o-", label=method)
                if f"{name}_low" in line.columns:
                    panel.fill_between(
                        sizes, line[f"{name}_low"].to_numpy(), line[f"{name}_high"].to_numpy(), alpha=0.08
                    )
        panels[0].set_ylabel(part["data"][0])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    _save(figure, title, path)


def plot_spectra(table: pl.DataFrame, points: int, title: str, path: Path) -> None:
    """For each row, the last edited layer's spectra at `points` moments, then every layer's drop after each round."""
    parts = table.partition_by("data", "row", maintain_order=True)
    figure = Figure(figsize=(3.6 * (points + 1), 0.5 + 3 * len(parts)), layout="constrained")
    for part, (*panels, drops) in zip(parts, figure.subplots(len(parts), points + 1, squeeze=False), strict=True):
        corpus, *rounds = part.filter(pl.col("layer") == pl.col("layer").max()).iter_rows(named=True)
        for index, panel in enumerate(panels, start=1):
            shown = rounds[max(index * len(rounds) // points - 1, 0)]
            for name, spectrum in (("C0", corpus["spectrum"]), ("Cp", shown["spectrum"])):
                panel.semilogy(range(1, len(spectrum) + 1), spectrum, label=name)
            kind = "drop" if shown["detected"] else "fallback"
            panel.axvline(shown["drop"], color="red", linestyle="--", linewidth=1, label=f"{kind} at {shown['drop']}")
            panel.set(title=f"{shown['row']}, layer {shown['layer']}, {shown['facts']} facts", ylim=(1e-8, 1))
            panel.set(xlabel="Index", ylabel="Share of the eigenvalues' sum")
            panel.legend()
        for detected, marker, name in ((True, "o", "detected"), (False, "x", "fallback")):
            some = part.filter(pl.col("detected") == detected)
            drops.plot(some["facts"], some["drop"] - some["facts"], marker, alpha=0.6, label=f"{name} ({len(some)})")
        drops.set(title="Every layer and round", xlabel="Facts", ylabel="Drop less the number of facts")
        drops.legend()
    _save(figure, title, path)


def _measured(table: pl.DataFrame, metrics: Sequence[str]) -> list[str]:
    return [name for name in metrics if table[name].count()]


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _save(figure: Figure, title: str, path: Path) -> None:
    figure.suptitle(title)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=90)
