"""From a run's tables to report.html."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from factwright.evaluation.took import TOOK
from factwright.files import replacing
from factwright.report.charts import charts

REPORT_FILE = "report.html"

MEANINGS = {
    "answer_accuracy": "Facts whose prompt gets the whole new answer, in percent.",
    "paraphrase_accuracy": "The same when the fact is asked in other words.",
    "chat_accuracy": "Questions that, sent as a chat message, get a reply with the new answer in it.",
    "chat_paraphrase_accuracy": "The same when the question is asked in other words.",
    "efficacy": "Facts whose new answer is likelier than the old. Where there is no rival, its right tokens.",
    "generalization": "The same when the fact is asked in other words.",
    "specificity": "Prompts about other subjects that still favour their own answer.",
    "score": "The harmonic mean of the three above. A destroyed model gets about 50.",
    "one_hop": "Right tokens in answers that follow from the new fact.",
    "subject_alias": "Right tokens when the subject goes by another name.",
    "inverse_relation": "Right tokens when the question is turned round.",
    "locality": "Prompts about other subjects whose first choices did not change.",
    "over_editing": "The rise in the new answer's probability for other subjects, in points. Lower is better.",
    "fluency": "How varied the model's text is. About 600 is fluent.",
    "consistency": "How much the model's text about the subject resembles texts about the new answer.",
    "perplexity": "How poorly the model predicts ordinary text. Any rise is damage.",
    "kl_drift": "How far its predictions on ordinary text have moved, in nats. Lower is better.",
}


def write_report(out: Path, figures: Mapping[str, Any], recipe: Mapping[str, Any], **tables: pl.DataFrame) -> None:
    """`tables` are the run's `cases`, `facts`, `rounds`, `retention` and `set_aside`."""
    facts = tables["facts"].select("row", "subject_inferred", "first_layer", "last_layer")
    cases = tables["cases"].join(facts, "row").with_columns(took=TOOK).sort("took", "paraphrase_accuracy_after", "row")
    picture = charts(tables["rounds"], tables["retention"], facts) if len(tables["rounds"]) else b""
    pages = Environment(loader=PackageLoader("factwright.report", ""), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template(REPORT_FILE).render(
        figures=figures,
        recipe=recipe,
        meanings=MEANINGS,
        picture=b64encode(picture).decode(),
        cases=cases.to_dicts(),
        missed=cases["took"].not_().sum(),
        set_aside=tables["set_aside"].to_dicts(),
        stopped=tables["rounds"]["stopped"].any(),
        chat=figures["after"]["chat_accuracy"] is not None,
    )
    with replacing(out / REPORT_FILE) as temporary:
        temporary.write_text(page, encoding="utf-8")
