from dataclasses import replace

import pytest

from factwright.errors import InputError
from factwright.evaluation.overlap import without_seen
from factwright.facts.record import Consequence, Edit, Fact, Neighbour
from factwright.rephrasing.checks import reply_lines
from factwright.rephrasing.gathering import Rephrased, rephrase
from factwright.rephrasing.local import LocalSource
from factwright.rephrasing.request import Request, request_for
from factwright.rephrasing.table import read_rephrasings, rephrasings_table, totals
from factwright.settings.schema import RephraseSettings
from tests.conftest import load
from tests.rewording import FRAMES, Scripted
from tests.tiny import save_tiny

MALI = Edit("Mali is a country in", "Mali", 0, "St. Louis")


def fact(row, subject, target="Peru", **fields):
    return Fact(row, Edit(f"{subject} is in", subject, 0, target), **fields)


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("Mali lies in St. Louis.", "Mali lies in"),
        ('"Malian music has mali {0} in st. louis"', "Malian music has Mali {0} in"),
        ("Mali lies in St. Louis, Missouri.", "Mali lies in"),
        ("Malian land lies in St. Louis.", "changes the subject"),
        ("Mali lies in St. Louis today.", "does not end with the answer"),
        ("Mali lies in East-St. Louis.", "does not end with the answer"),
        ("St. Louis has Mali in St. Louis.", "gives the answer away"),
        ("Mali, or Mali, is in St. Louis.", "repeats the subject"),
        ("Mali lies near Niger in St. Louis.", "adds a name or a number"),
        ("Mali isn't in St. Louis.", "negates the fact"),
        ("Mali " + "truly " * 30 + "lies in St. Louis.", "is too long"),
        ("Mali, a famous town, lies in St. Louis.", "says more than the prompt"),
        ("Mali: St. Louis.", "is the subject alone"),
        ("MALI, is a country in St. Louis!", "echoes the prompt"),
        ("Mali  sits in: St. Louis.", "is a duplicate"),
    ],
)
def test_each_line_is_checked(line, outcome):
    result = Rephrased(1, MALI, own=False, wanted=5, prompts=["Mali sits in"])
    result.offer(line, MALI, spare_words=2 if "famous" not in line else 1)
    assert result.prompts[1:] + [reason for _, reason in result.rejected] == [outcome]


def test_an_article_for_one_answer_is_not_put_before_another_name():
    result = Rephrased(2, fact(2, "Oslo").edit, own=False, wanted=5)
    result.offer("Lyon lies in the Bahamas.", fact(1, "Lyon", "Bahamas").edit, spare_words=1)
    assert result.prompts == ["Oslo lies in"]


def test_lists_are_read_in_any_style():
    text = "<think>\n1. No</think>Sure:\n\n1. **A** b\r\n2) C\n- D\n• 3 E\n1984 is F\n3.5 G"
    assert reply_lines(text) == ["Sure:", "A b", "C", "D", "3 E", "1984 is F", "3.5 G"]


def test_facts_that_share_a_prompt_share_a_request_and_are_checked_apart():
    facts = [fact(1, "Lyon"), fact(2, "Oslo", "island"), fact(3, "Bern", "town"), fact(4, "Riga", relation="P17")]
    source = Scripted(lambda _: ["{} is a", "{} is a town of"])
    results = rephrase(facts, source, RephraseSettings(count=2, attempts=1, spare_words=2))
    assert source.asked == [1, 4]
    assert [result.prompts for result in results[1:3]] == [["Oslo is an", "Oslo is a town of"], ["Bern is a"]]
    assert totals(rephrasings_table(results)) == {
        "rephrasings": 7,
        "facts_with_too_few": 1,
        "facts_with_none": 0,
        "input_tokens": 22,
        "output_tokens": 14,
    }
    rephrase(facts, source, RephraseSettings(count=2, attempts=1, share=False, spare_words=2))
    assert source.asked == [1, 4, 2, 3]


def test_a_short_fact_is_asked_again_and_later_rows_change_no_earlier_one():
    source, settings = Scripted(lambda request: FRAMES[request.seed :][:1]), RephraseSettings(count=2, spare_words=2)
    (alone,) = rephrase([fact(1, "Lyon")], source, settings)
    first, second = rephrase([fact(1, "Lyon"), fact(2, "Oslo", "tied")], source, settings)
    assert first.prompts == alone.prompts == ["They say that Lyon goes with", "Lyon is tied to"]
    assert second.prompts == ["They say that Oslo goes with", "For Oslo, read"]
    assert source.asked == [1, 1, 1]


def test_a_fact_with_its_own_rephrasings_is_never_sent():
    source = Scripted()
    own, _ = rephrase(
        [fact(1, "Lyon", rephrasings=("Lyon is in", "Lyon lies in")), fact(2, "Oslo")],
        source,
        RephraseSettings(count=1, spare_words=2),
    )
    assert (own.prompts, own.rejected) == (["Lyon lies in"], [("Lyon is in", "echoes the prompt")])
    assert source.asked == [2]


def test_another_file_is_no_table_of_rephrasings(tmp_path):
    with pytest.raises(InputError, match="no table of rephrasings"):
        read_rephrasings(tmp_path)


def test_a_test_prompt_that_was_shown_is_left_out():
    tested = fact(
        1,
        "Lyon",
        paraphrases=("Some noise Lyon lies in", "Lyon lies in the land of"),
        neighbours=(Neighbour("Oslo, lies in", "Norway"),),
        consequences=(Consequence("one_hop", "Where is Lyon?", "Lima"),),
    )
    kept = replace(tested, paraphrases=tested.paraphrases[1:], neighbours=())
    assert without_seen([tested], ["Lyon lies in", "oslo lies in"]) == ([kept], 2)


def test_a_base_model_is_asked_in_plain_text_and_a_short_one_refused(tiny):
    replies, source = [], LocalSource(lambda: tiny, None)
    source.answer([Request(1, [{"role": "user", "content": "The <s> of"}] * 2, 2, 0)], lambda _, r: replies.append(r))
    assert replies[0].input_tokens == len(tiny.tokenize(["The <s> of\n" * 2])["input_ids"][0])
    with pytest.raises(InputError, match=r"Row 7: .* no room for a reply"):
        source.answer([request_for(7, MALI, 5, 0, 0)], print)


def test_a_chat_model_reads_the_examples_once_for_all_requests(tmp_path, monkeypatch):
    model, read = load(save_tiny(tmp_path, chat=True, max_position_embeddings=4096)), []

    def complete(_model, texts, shared, *_options):
        read.extend(model.tokenizer.decode(text[shared:]) for text in texts)
        return [[]] * len(texts)

    monkeypatch.setattr("factwright.rephrasing.local.complete", complete)
    request = request_for(1, MALI, 5, 0, 0)
    LocalSource(lambda: model, None).answer([request], print)
    assert read == [f"{request.messages[-1]['content']}<s>\n<s>assistant\n"]


def test_a_small_instruct_model_rephrases():
    source = LocalSource(lambda: load("HuggingFaceTB/SmolLM2-135M-Instruct"), None)
    facts = [
        Fact(n, Edit(f"Lyon {words}", "Lyon", 0, "Peru"))
        for n, words in enumerate(["is located in", "is a city in", "belongs to"])
    ]
    results = rephrase(facts, source, RephraseSettings(count=5, attempts=1, spare_words=2))
    assert sum(len(result.prompts) for result in results) >= 3
    assert all(0 < result.output_tokens < result.input_tokens for result in results)
