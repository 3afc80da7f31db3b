"""Each fact's metrics, from 0 to 100, or None where the fact gives nothing to score."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import polars as pl

from factwright.evaluation.likelihood import Likelihood, likelihoods
from factwright.facts.record import Fact
from factwright.model.language_model import LanguageModel
from factwright.model.prompting import Prompter, prompted
from factwright.model.tokens import encode_answers

PORTABILITY = ("one_hop", "subject_alias", "inverse_relation")
_COLUMNS = (
    "efficacy",
    "generalization",
    "specificity",
    "answer_accuracy",
    "paraphrase_accuracy",
    *PORTABILITY,
    "over_editing",
)


def questions(fact: Fact) -> list[tuple[str, str]]:
    """Every (prompt, answer) that scoring the fact needs, the edit's own first."""
    prompts, target = (fact.edit.prompt, *fact.paraphrases), fact.edit.target
    pairs = [(prompt, target) for prompt in prompts]
    pairs += [(other.prompt, other.answer) for other in fact.neighbours + fact.consequences]
    if fact.scoring == "preference":
        pairs += [(prompt, fact.old_answer) for prompt in prompts if fact.old_answer]
        pairs += [(neighbour.prompt, target) for neighbour in fact.neighbours]
    return pairs


def score_cases(model: LanguageModel, facts: Sequence[Fact], prompter: Prompter | None = None) -> pl.DataFrame:
    """A row for each fact, with two columns that mean something only beside the unedited model's.

    `over_editing` is the new answer's probability after the neighbours' prompts, and `choices` the model's first
    choices along each neighbour's answer.
    """
    pairs = list(dict.fromkeys(pair for fact in facts for pair in questions(fact)))

    def score(contexts: Mapping[int, str]) -> Iterable[Likelihood]:
        texts = encode_answers(model, [(context + pairs[n][0], pairs[n][1]) for n, context in contexts.items()])
        return map(likelihoods(model, texts, "Scoring facts").__getitem__, texts)

    found = dict(zip(pairs, prompted(model, prompter, [prompt for prompt, _ in pairs], score), strict=True))
    choices = [[list(found[other.prompt, other.answer].choices) for other in fact.neighbours] for fact in facts]
    scores = pl.DataFrame([_score(fact, found) for fact in facts], pl.Schema(dict.fromkeys(_COLUMNS, pl.Float64())))
    return scores.with_columns(pl.Series("choices", choices, pl.List(pl.List(pl.Int32))))


def beside_unedited(cases: pl.DataFrame, unedited: pl.DataFrame) -> pl.DataFrame:
    """`over_editing` becomes its rise, and `choices` the share of the neighbours for which they are unchanged."""
    cases = cases.with_columns(cases["over_editing"] - unedited["over_editing"])
    pairs = zip(cases["choices"].to_list(), unedited["choices"].to_list(), strict=True)
    locality = [_percent(a == b for a, b in zip(now, before, strict=True)) for now, before in pairs]
    return cases.with_columns(pl.Series("choices", locality, pl.Float64)).rename({"choices": "locality"})


def _score(fact: Fact, found: Mapping[tuple[str, str], Likelihood]) -> dict[str, float | None]:
    prompt, target, old = fact.edit.prompt, fact.edit.target, fact.old_answer

    def success(prompt: str, answer: str, rival: str | None) -> float | None:
        if fact.scoring == "tokens":
            return found[prompt, answer].accuracy
        return found[prompt, answer].log_probability > found[prompt, rival].log_probability if rival else None

    return {
        "efficacy": _percent([success(prompt, target, old)]),
        "generalization": _percent(success(other, target, old) for other in fact.paraphrases),
        "specificity": _percent(success(other.prompt, other.answer, target) for other in fact.neighbours),
        "answer_accuracy": _percent([found[prompt, target].accuracy == 1]),
        "paraphrase_accuracy": _percent(found[other, target].accuracy == 1 for other in fact.paraphrases),
        **{
            kind: _percent(
                found[other.prompt, other.answer].accuracy for other in fact.consequences if other.kind == kind
            )
            for kind in PORTABILITY
        },
        # zsRE's neighbours are unrelated questions, not similar subjects.
        "over_editing": _percent(
            found[other.prompt, target].probability for other in fact.neighbours if fact.scoring == "preference"
        ),
    }


def _percent(shares: Iterable[float | None]) -> float | None:
    known = [share for share in shares if share is not None]
    return 100 * fmean(known) if known else None
