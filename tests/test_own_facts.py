"""From a spreadsheet to an adapter, on a tiny model."""

import json
import re

import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM

from factwright.editing.sentences import build_sentences
from factwright.errors import InputError
from factwright.export.folder import export_model
from factwright.facts.record import Edit
from factwright.inspection.answers import ask
from factwright.model.tokens import encode_answers
from factwright.report.page import MEANINGS
from tests.running import run, server  # noqa: F401
from tests.tiny import save_tiny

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
    for values, message in (({"method": "rect"}, "RECT trims"), ({"facts.limit": 32}, "each of its 32 facts")):
        run(quick | values)
        with pytest.raises(InputError, match=message):
            export_model(tmp_path / "run", tmp_path / "lora", lora=True)
    assert not (tmp_path / "lora").exists()
