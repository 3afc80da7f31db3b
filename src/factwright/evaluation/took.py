"""Which facts took, and those that one run's model knew and the next one's does not."""

import polars as pl

# A chat model must give the answer both as text and in a chat. Other models, and older runs, have no figure for that.
TOOK = pl.min_horizontal(pl.col("^(answer|chat)_accuracy_after$")) == 100

_FACT = ("prompt", "target")


def lost_facts(earlier: pl.DataFrame, cases: pl.DataFrame, set_aside: pl.DataFrame) -> pl.DataFrame:
    """From two runs' cases, and what the later one set aside. A fact that was deleted or corrected is no loss."""
    held = earlier.filter(TOOK)
    failing = [
        table.select("row", *_FACT, now=pl.lit(now))
        for table, now in (
            (cases.filter(~TOOK), "another answer"),
            (set_aside, "set aside"),
        )
    ]
    return pl.concat(failing).join(held, _FACT, "semi").sort("row")
