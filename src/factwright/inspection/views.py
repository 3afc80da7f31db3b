"""A fact's view as a table for the terminal and as a picture. Facts and tokens stay plain text in both."""

from pathlib import Path

from matplotlib.figure import Figure
from rich import box
from rich.table import Table
from rich.text import Text

from factwright.errors import InputError
from factwright.facts.wording import printable
from factwright.files import check_writable, replacing
from factwright.inspection.lens import FactView

_FORMATS = (".png", ".svg", ".pdf")


def table(view: FactView) -> Table:
    caption = "* the fact's window. Recall: the old answer's log-probability in the MLP's output at the subject."
    shown = Table("Layer", "Recall", *view.places, title=Text(_title(view)), caption=caption, box=box.SIMPLE)
    for layer, recall in enumerate(view.recall):
        cells = (Text(_listed(tokens[layer])) for tokens in view.places.values())
        edited = layer in view.window
        shown.add_row(f"{layer}{' *' * edited}", f"{recall:.1f}", *cells, style="bold" if edited else None)
    return shown


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--picture {path}: end the name in {' or '.join(_FORMATS)}.")
    check_writable(path.parent)


def draw(view: FactView, path: Path) -> None:
    layers, places = range(len(view.recall)), list(view.places.values())
    longest = max(len(_listed(tokens)) for place in places for tokens in place)
    width = len(places) * max(0.07 * longest, 1.6)
    figure = Figure(figsize=(width + 3, 1.4 + 0.3 * len(layers)), layout="constrained")
    curve, grid = figure.subplots(1, 2, sharey=True, width_ratios=[2.2, width])
    curve.axhspan(view.layers[0] - 0.5, view.layers[-1] + 0.5, color="0.92", label="Allowed")
    curve.axhspan(view.window[0] - 0.5, view.window[-1] + 0.5, color="gold", alpha=0.6, label="Window")
    curve.plot(view.recall, layers, "o-")
    curve.set(xlabel="Old answer's log-probability", ylabel="Layer", yticks=layers)
    curve.legend(loc="lower left", fontsize=8)
    chances = [[place[layer][0][1] for place in places] for layer in layers]
    grid.imshow(chances, cmap="Blues", vmin=0, vmax=2, aspect="auto")
    grid.set_xticks(range(len(places)), list(view.places))
    grid.set_xlabel("The likeliest tokens, shaded by the first one's probability")
    grid.xaxis.tick_top()
    for column, place in enumerate(places):
        for layer in layers:
            grid.text(column, layer, _listed(place[layer]), ha="center", va="center", fontsize=8, parse_math=False)
    figure.suptitle(_title(view), parse_math=False)
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)


def _title(view: FactView) -> str:
    edit, old = view.fact.edit, view.fact.old_answer
    return printable(f"Row {view.fact.row}: {edit.prompt} … {old or '?'} → {edit.target}")


def _listed(tokens: list[tuple[str, float]]) -> str:
    return " · ".join(printable(token.strip(" ") or "␣") for token, _ in tokens)
