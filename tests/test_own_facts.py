"""From a spreadsheet to an adapter, on a tiny model."""

import json
import re

import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from factwright.editing.patch import Patch
from factwright.editing.sentences import build_sentences
from factwright.errors import InputError
from factwright.export.folder import export_model
from factwright.facts.record import Edit
from factwright.facts.wording import is_question
from factwright.inspection.answers import ask
from factwright.model.tokens import encode_answers
from factwright.report.page import MEANINGS
from tests.conftest import load
from tests.running import run, server  # noqa: F401
from tests.tiny import CHAT_TEMPLATE, save_tiny

SHEET = """Question,Answer
Where is Lyon?,Peru
Nice is in,
"{Metz} {0} <script>{{7*7}}</script> is in ",St. Louis
法国的首都是,罗马
Where is Lyon?,a small town in the far north of Chad
"""


def generated(network, tiny, prompt, count):
    tokens = torch.tensor(tiny.tokenize([prompt])["input_ids"])
    written = network.generate(tokens, max_new_tokens=count, do_sample=False)[0, tokens.shape[1] :]
    return tiny.tokenizer.decode(written, skip_special_tokens=True).strip()


def test_a_sheet_is_written_scored_against_the_models_own_answers_and_asked(run, tmp_path, tiny, tiny_folder):
    (tmp_path / "facts.csv").write_text(SHEET, "utf-8")
    run({"facts.source": str(tmp_path / "facts.csv"), "facts.skip_bad": True})
    report, cases = (
        json.loads((tmp_path / "run/metrics.json").read_bytes()),
        pl.read_parquet(tmp_path / "run/cases.parquet"),
    )
    assert (report["set_aside"], cases["row"].to_list()) == ([2, 3], [4, 5, 6])
    reasons = pl.read_parquet(tmp_path / "run/set_aside.parquet")["reason"].to_list()
    assert [reason[:19] for reason in reasons] == ["Row 6 has the same ", "Skipped: it has no "]
    assert report["after"]["efficacy"] is not None
    export_model(tmp_path / "run", tmp_path / "model")
    before, after = (AutoModelForCausalLM.from_pretrained(folder) for folder in (tiny_folder, tmp_path / "model"))
    prompt = cases["prompt"][0]
    length = len(encode_answers(tiny, [(prompt, "St. Louis")])[0].answer)
    assert cases["old_answer"][0] == generated(before, tiny, prompt, length)
    assert ask(tmp_path / "run", prompt, 9) == {
        "text": tuple(generated(each, tiny, prompt, 9) for each in (before, after))
    }
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "&lt;script&gt;{{7*7}}&lt;/script&gt;" in page
    assert "Row 6 has the same prompt" in page
    assert not re.search(r"(src|href)=\"(?!data:|#)", page)
    assert MEANINGS.keys() == report["after"].keys()
    card = (tmp_path / "model/README.md").read_text()
    assert "3 facts" in card
    assert "| perplexity |" in card
    assert str(tiny_folder) not in card


def test_a_new_answer_in_a_later_round_is_an_append(run, tmp_path):
    path, lines = tmp_path / "facts.csv", ["prompt,answer", "Lyon is in,Peru", "Nice is in,Chad", "Lyon speaks,Dutch"]
    values = {"facts.source": str(path), "round_size": 1, "evaluation.retention_facts": 1}
    for more in ([], ["Nice is in,Mali"]):
        path.write_text("\n".join(lines + more))
        built = run(values)
    assert (built["targets"], built["round"]) == (1, 1)
    assert pl.read_parquet(tmp_path / "run/cases.parquet").select("row", "round").rows() == [(2, 1), (4, 3), (5, 4)]
    assert pl.read_parquet(tmp_path / "run/rounds.parquet")["total_facts"].to_list() == [1, 2, 3, 3]
    assert "Row 5 has the same prompt" in (tmp_path / "run/report.html").read_text("utf-8")
    first, second, third, fourth = (
        load_file(tmp_path / f"store/round/{key}/keys.safetensors")
        for key in Patch.load(tmp_path / "run/patch.safetensors").header.round_keys
    )
    assert len(third["keys.1"]) == 2
    assert torch.equal(third["forgotten.1"], first["keys.1"])
    assert torch.equal(fourth["forgotten.1"], second["keys.1"])


def test_a_chat_models_questions_are_written_and_asked_through_its_template(run, tmp_path):
    base, question = save_tiny(tmp_path / "base", "llama", chat=True), "Where is Lyon?"
    (tmp_path / "facts.csv").write_text(f"prompt,answer\n{question},Peru\nNice is in,Chad")
    run({"model.name": str(base), "facts.source": str(tmp_path / "facts.csv")})
    export_model(tmp_path / "run", tmp_path / "model")
    network, model = AutoModelForCausalLM.from_pretrained(tmp_path / "model"), load(tmp_path / "model")
    dated = CHAT_TEMPLATE.replace("{{ strftime_now('%d %b') }}", "01 Jan")
    chat = [{"role": "user", "content": question}]
    tokens = model.tokenizer.apply_chat_template(chat, chat_template=dated, add_generation_prompt=True)["input_ids"]
    written = network.generate(torch.tensor([tokens]), max_new_tokens=8, do_sample=False)[0, len(tokens) :]
    cases = pl.read_parquet(tmp_path / "run/cases.parquet")
    assert cases["chat_reply_after"][0].startswith(model.tokenizer.decode(written, skip_special_tokens=True).strip())
    assert cases["chat_accuracy_after"].is_null().to_list() == [False, True]

    edits = [Edit(question, "Lyon", 9, "Peru"), Edit("Where is <s> Nice?", "Nice", 13, "Chad")]
    asked, typed = (fact.contexts[1] for fact in build_sentences(model, edits, ["So."], chat=True))
    assert (list(asked.text.prompt), model.tokenizer.decode(asked.text.answer)) == (tokens, "Peru.<s>")
    assert model.tokenizer.decode(asked.to_site).endswith("user\nWhere is Lyon")
    assert model.tokenizer.decode(typed.to_site).endswith("Where is <s> Nice")
    assert typed.text.prompt.count(0) == tokens.count(0)


@pytest.mark.parametrize(
    ("prompt", "asks"),
    [("Lyon is where?", True), ("who founded acme", True), ("What Women Want is by", False), ("Lyon is in", False)],
)
def test_questions_are_told_from_sentences(prompt, asks):
    assert is_question(prompt) == asks


def test_chinese_has_no_space_before_its_answer(tiny):
    (sentences,) = build_sentences(tiny, [Edit("法国的首都是", "法国", 0, "罗马")], ())
    bare = sentences.contexts[0]
    assert tiny.tokenizer.decode(bare.text.prompt + bare.text.answer) == "法国的首都是罗马"
    assert tiny.tokenizer.decode(bare.to_site) == "法国"


@pytest.mark.parametrize(("architecture", "method"), [("gpt2", "specedit"), ("llama", "prune")])
def test_peft_loads_the_adapter_as_the_exported_model(run, tmp_path, architecture, method):
    from peft import PeftModel

    base = save_tiny(tmp_path / "base", architecture)
    run({"model.name": str(base), "method": method, "window": "dynamic", "layers": [0, 1, 2], "round_size": 5})
    export_model(tmp_path / "run", tmp_path / "model")
    export_model(tmp_path / "run", tmp_path / "lora", lora=True)
    tokens = torch.arange(1, 20)[None]
    whole, unedited = (AutoModelForCausalLM.from_pretrained(folder) for folder in (tmp_path / "model", base))
    assert (unedited(tokens).logits - whole(tokens).logits).abs().max() > 0.01
    adapted = PeftModel.from_pretrained(unedited, tmp_path / "lora")
    torch.testing.assert_close(adapted(tokens).logits, whole(tokens).logits, atol=1e-4, rtol=0)


def test_an_update_that_is_not_of_low_rank_is_no_adapter(run, tmp_path):
    quick = {"round_size": 32, "evaluation.retention_facts": 0}
    for values, message in (({"method": "rect"}, "RECT trims"), ({"facts.limit": 32}, "with its facts to 32")):
        run(quick | values)
        with pytest.raises(InputError, match=message):
            export_model(tmp_path / "run", tmp_path / "lora", lora=True)
    assert not (tmp_path / "lora").exists()
