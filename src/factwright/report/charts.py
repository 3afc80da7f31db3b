"""The report's picture: damage and retention by round, the history's spectra, and the windows."""

import io

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def charts(rounds: pl.DataFrame, retention: pl.DataFrame, facts: pl.DataFrame) -> bytes:
    """As SVG. It holds no text of the user's."""
    committed = rounds.filter("committed")
    figure = Figure(figsize=(10, 6))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.09, top=0.95, wspace=0.22, hspace=0.42)
    damage, held, spectra, windows = figure.subplots(2, 2).flat
    damage.plot([0, *committed["total_facts"]], [1, *committed["perplexity_ratio"]], "o-", label="Committed")
    if len(refused := rounds.filter(~pl.col("committed"))):
        damage.plot(refused["total_facts"], refused["perplexity_ratio"], "x", color="C3", label="Refused")
    damage.set(title="Damage", xlabel="Facts written", ylabel="Perplexity, over the unedited model's")
    _retention(held, retention)
    _spectra(spectra, committed)
    counts = facts.group_by("first_layer", "last_layer").len().sort("first_layer", "last_layer")
    windows.bar([f"{first}–{last}" for first, last, _ in counts.rows()], counts["len"], width=0.6)
    windows.set(title="Windows", xlabel="Layers", ylabel="Facts", xlim=(-1, len(counts)))
    for axis in (damage.xaxis, held.xaxis, windows.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    for panel in (damage, held, spectra):
        if panel.lines:
            panel.legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return picture.getvalue()


def _retention(panel: Axes, retention: pl.DataFrame) -> None:
    for label, own in (("The round's own facts", True), ("Earlier facts", False)):
        some = retention.filter((pl.col("round") == pl.col("after_round")) == own)
        means = some.group_by("after_round", maintain_order=True).agg(pl.col("answer_accuracy").mean())
        if len(means):
            panel.plot(means["after_round"], means["answer_accuracy"], "o-", label=label)
    panel.set(title="Retention", xlabel="After round", ylabel="Answers right, %", ylim=(-3, 103))


def _spectra(panel: Axes, committed: pl.DataFrame) -> None:
    drops = committed["drops"][-1].to_list() if len(committed) else []
    for drop in drops:
        values = [value for value in drop["spectrum"] if value > 0]
        (line,) = panel.semilogy(range(1, len(values) + 1), values, label=f"Layer {drop['layer']}")
        panel.axvline(drop["rank"], color=line.get_color(), linestyle=":")
    if not drops:
        panel.text(0.5, 0.5, "Only spectral fusion has one,\nfrom its second round on", ha="center", va="center")
        panel.set(xticks=[], yticks=[])
    panel.set(title="The history's spectrum, and its cut", xlabel="Rank", ylabel="Eigenvalue")
