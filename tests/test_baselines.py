import json
from dataclasses import replace

import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from factwright import Editor
from factwright.baselines.building import stored_mend, stored_prompting
from factwright.baselines.mend import Mend
from factwright.baselines.records import Records
from factwright.baselines.retrieval import Encoder
from factwright.baselines.serac import Serac
from factwright.errors import GuardStopError, InputError
from factwright.evaluation.cases import score_cases
from factwright.evaluation.likelihood import surprise
from factwright.facts.record import Neighbour
from factwright.model.prompting import Prompter
from factwright.model.sampling import sample
from factwright.model.tokens import encode_answers
from factwright.settings.parsing import make_settings
from factwright.settings.schema import BaselineSettings
from factwright.store import Builder
from tests.conftest import load
from tests.running import run, server  # noqa: F401
from tests.test_command_line import factwright  # noqa: F401
from tests.tiny import SAMPLE, save_tiny, save_tiny_encoder


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A model that can read a context, and has a chat template."""
    folder = save_tiny(tmp_path_factory.mktemp("long"), chat=True, max_position_embeddings=512)
    encoder = save_tiny_encoder(tmp_path_factory.mktemp("encoder"))
    return {"model.name": str(folder), "layers": [1, 2], "baseline.encoder": str(encoder), "baseline.steps": 2}


@pytest.fixture(scope="module")
def model(given):
    return load(given["model.name"])


@pytest.fixture(scope="module")
def records():
    return Records(BaselineSettings(), [])


def test_no_record_is_about_a_subject_that_a_scored_prompt_names(records, sample_facts):
    first, second = (record.edit.subject for record in records.all[:2])
    fact = replace(sample_facts[0], paraphrases=(f"Unlike {first},",), neighbours=(Neighbour(second.upper(), "a"),))
    assert Records(BaselineSettings(), [fact]).all == records.all[2:]
    with pytest.raises(InputError, match=r"sample_facts.json has 0 facts"):
        Records(BaselineSettings(records=str(SAMPLE)), sample_facts)
    for lesson in records.lessons(1):
        assert lesson.edit.subject in lesson.inside
        assert lesson.edit.subject not in lesson.outside


def test_a_context_is_scored_as_part_of_the_prompt_and_by_its_own_weights(model, sample_facts):
    facts = [replace(fact, paraphrases=()) for fact in sample_facts[:12]]
    weights = {1: model.base_weights([1])[1] * 3}
    others = {other.prompt for fact in facts for other in fact.neighbours}
    found = score_cases(model, facts, Prompter(lambda ps: ["So. " * (p in others) for p in ps], weights))
    plain = score_cases(model, facts)
    told = [
        replace(fact, neighbours=tuple(replace(other, prompt=f"So. {other.prompt}") for other in fact.neighbours))
        for fact in facts
    ]
    with model.using(weights):
        expected = score_cases(model, told)
    assert found["efficacy"].to_list() == plain["efficacy"].to_list() != expected["efficacy"].to_list()
    assert found["choices"].to_list() == expected["choices"].to_list() != plain["choices"].to_list()


def test_samples_follow_a_context(any_tiny):
    whole = sample(any_tiny, [[9, 8, 7, 5], [9, 8, 7, 6, 4]], 12, 0, top_k=1)
    assert sample(any_tiny, [[5], [6, 4]], 9, 0, top_k=1, context=[9, 8, 7]) == [each[3:] for each in whole]


def test_ike_shows_the_nearest_fact_last_and_as_much_as_fits(given, model, sample_facts):
    facts = sample_facts[:5]
    prompter = stored_prompting(Builder(), model, make_settings(given | {"method": "ike"}), facts).prompter
    for fact, context in zip(
        facts, prompter([f.edit for f in facts]).contexts([f.edit.prompt for f in facts]), strict=True
    ):
        assert context.endswith(f"\n\nNew fact: {fact.edit.prompt} {fact.edit.target}.\nPrompt: ")
        assert 256 < len(model.tokenize([context])["input_ids"][0]) <= 384


def test_an_untrained_mend_takes_a_gradient_step(model, sample_facts):
    mend, edit = Mend(model, [1], 0), sample_facts[0].edit
    mend.spread.fill_(1)
    (text,) = encode_answers(model, [(edit.prompt, edit.target)])
    tokens, matrix = torch.tensor(text.prompt + text.answer, device=model.device), model.mlps[1].projection
    change = torch.zeros_like(model.mlps[1].weight, requires_grad=True)
    past_sink = (torch.arange(len(tokens), device=model.device) > 0)[:, None]
    with matrix.register_forward_hook(lambda _, keys, output: output + keys[0] @ change.T * past_sink):
        logits = model.network(tokens[None]).logits[0]
    cross_entropy(logits[len(text.prompt) - 1 : -1], tokens[len(text.prompt) :]).backward()
    torch.testing.assert_close(mend.updates([edit])[1].added_to(change.detach()), -change.grad, atol=1e-4, rtol=1e-3)


def test_mend_is_trained_on_each_lesson_under_its_own_update(model, records, monkeypatch):
    mend, lessons = Mend(model, [1, 2], 0), records.lessons(0)[:3]
    mend.begin(records)
    monkeypatch.setattr("factwright.baselines.answers.Answers.drift", lambda *_: 0)
    alone = []
    for lesson in lessons:
        updates = mend.updates([lesson.edit])
        with model.using({n: updates[n].added_to(base).detach() for n, base in model.base_weights([1, 2]).items()}):
            alone.append(surprise(model, encode_answers(model, [(lesson.inside, lesson.edit.target)]), ""))
    assert mend.loss(lessons).item() == pytest.approx(0.1 * sum(alone) / 3, rel=1e-4)


def test_serac_answers_with_the_model_that_it_trained_and_only_in_scope(given, model, records):
    serac = Serac(model, Encoder(make_settings(given).baseline), [1, 2], 0).requires_grad_(False)
    serac.outputs.normal_(generator=torch.Generator(model.device).manual_seed(0))
    serac.threshold.fill_(0.9999)
    lesson = records.lessons(0)[0]
    prompter = serac.prompter([lesson.edit])
    context, none = prompter.contexts([lesson.edit.prompt, lesson.outside])
    assert (context, none) == (f"{lesson.edit.prompt} {lesson.edit.target}. ", "")
    (text,) = encode_answers(model, [(context + lesson.inside, lesson.edit.target)])
    sequel = model.tokenize([f". {lesson.inside}"])["input_ids"][0]
    tokens = torch.tensor([[*text.prompt, *text.answer, *sequel[:-1]]], device=model.device)
    before = model.network(tokens).logits[0, -len(sequel) :].log_softmax(-1)
    with model.using(prompter.weights):
        now = model.network(tokens).logits[0, -len(sequel) :].log_softmax(-1)
        expected = surprise(model, [text], "") + (before.exp() * (before - now)).sum(1).mean().item()
    assert serac._answer_loss([lesson]).item() == pytest.approx(expected, rel=1e-4)


def test_training_learns_and_a_stopped_one_goes_on_to_the_same_weights(given, model, records, store, monkeypatch):
    monkeypatch.setattr("factwright.baselines.training._CHECKPOINT_STEPS", 3)
    settings, lessons, steps = make_settings(given | {"method": "mend", "baseline.steps": 10}), Records.lessons, []
    mend, entry = stored_mend(Builder(), model, settings, [])
    untrained = Mend(model, [1, 2], 0)
    untrained.begin(records)
    assert mend.loss(records.lessons(99)) < untrained.loss(records.lessons(99))
    assert mend.up.any()  # It starts at 0, where a kink can leave it without a gradient.

    def stopping(self, step):
        steps.append(step)
        if step == 8 and steps.count(8) == 1:
            raise KeyboardInterrupt
        return lessons(self, step)

    monkeypatch.setattr(Records, "lessons", stopping)
    monkeypatch.setenv("FACTWRIGHT_CACHE", str(store / "other"))
    with pytest.raises(KeyboardInterrupt):
        stored_mend(Builder(), model, settings, [])
    _, again = stored_mend(Builder(), model, settings, [])
    assert steps[-6:] == [7, 8, 7, 8, 9, 10]
    assert again.key == entry.key
    torch.testing.assert_close(
        *(load_file(each.folder / "weights.safetensors") for each in (entry, again)), atol=0, rtol=0
    )
    assert list(store.glob("other/training/*/")) == [again.folder]


@pytest.mark.parametrize("method", ["ice", "ike", "serac"])
def test_an_editor_that_changes_no_weights_is_scored_and_asked_but_not_exported(
    run, factwright, given, facts_file, tmp_path, method
):
    asked = {"prompt": "Who leads {}?", "target_new": "Ann", "target_true": "Bo"}
    facts = [{"requested_rewrite": asked | {"subject": s}, "generation_prompts": [f"Who leads {s}"]} for s in "XYZ"]
    changes = given | {"method": method, "facts.source": str(facts_file(facts)), "evaluation.generation_facts": 1}
    built = run(changes)
    assert (built.get("training", 0), "moments" in built) == (method != "ice", False)
    assert run(changes) == {}
    cases = pl.read_parquet(tmp_path / "run/cases.parquet")
    assert not cases["chat_reply_after"].equals(cases["chat_reply_before"])
    (before,), (after,) = cases["generated_before"][0], cases["generated_after"][0]
    assert after != before
    assert after.strip().startswith("Who leads X")
    assert "3 facts took" in (tmp_path / "run/report.html").read_text()
    assert not (tmp_path / "run/patch.safetensors").exists()

    status, output = factwright("ask", "run", "Who leads Y?", "--tokens", 4)
    answers = [line.split(":", 1)[1].strip() for line in output.out.splitlines() if line.startswith(" ")]
    assert (status, len(answers), answers[::2] != answers[1::2]) == (0, 4, True)
    assert factwright("evaluate", "run")[0] == 0
    assert pl.read_parquet(tmp_path / "run/evaluation/cases.parquet").equals(cases.drop("round"))
    status, output = factwright("export", "run", "--to", "model")
    assert (status, f"`{method}`, which changes no weights" in output.err) == (2, True)


def test_mend_leaves_a_patch_that_the_guard_watches(run, factwright, given, tmp_path):
    changes = given | {"method": "mend", "facts.limit": 6}
    assert run(changes)["update"] == 2
    assert factwright("export", "run", "--to", "model")[0] == 0
    assert factwright("evaluate", "model", "--facts", SAMPLE, "--limit", 6, "--model", given["model.name"])[0] == 0
    own, exported = (pl.read_parquet(tmp_path / name / "cases.parquet") for name in ("run", "model/evaluation"))
    assert own["over_editing_after"].to_list() == pytest.approx(exported["over_editing_after"].to_list(), rel=1e-3)
    assert own["over_editing_after"].abs().sum() > 0

    ratios = pl.read_parquet(tmp_path / "run/rounds.parquet")["perplexity_ratio"]
    held = next(index for index, ratio in enumerate(ratios) if ratio > 1)
    with pytest.raises(GuardStopError, match=f"Round {held + 1} .* MEND is trained on one fact"):
        run(changes | {"guard.enabled": True, "guard.max_ratio": 1}, "stopped")
    assert json.loads((tmp_path / "stopped/metrics.json").read_bytes())["facts"] == 3 * held


@pytest.mark.parametrize("method", ["ice", "mend"])
def test_a_fact_alone_is_scored_as_a_run_of_that_fact_is(run, factwright, given, tmp_path, method):
    run(given | {"method": method, "facts.limit": 3, "rounds": "independent", "round_size": 1}, "alone")
    run(given | {"method": method, "facts.limit": 1})
    alone, one = (pl.read_parquet(tmp_path / name / "cases.parquet")["over_editing_after"] for name in ("alone", "run"))
    assert alone[0] == pytest.approx(one[0], rel=1e-3)
    assert one[0]
    status, output = factwright("export", "alone", "--to", "model")
    assert (status, {"ice": "changes no weights", "mend": "scored alone"}[method] in output.err) == (2, True)


def test_what_needs_the_round_loop_refuses_a_baseline(factwright, model):
    with pytest.raises(InputError, match="`mend` is a baseline"):
        Editor(model.network, model.tokenizer, "mend")
    status, output = factwright("tune", SAMPLE, "--method", "ike", "--out", "tuned.yaml")
    assert (status, "`ike` is a baseline" in output.err) == (2, True)


def test_gpt2_takes_in_the_fact_that_ice_finds_among_others(sample_facts):
    model, facts = load("openai-community/gpt2"), [replace(fact, neighbours=()) for fact in sample_facts[:10]]
    ice = stored_prompting(Builder(), model, make_settings({"method": "ice"}), facts)
    assert score_cases(model, facts)["efficacy"].mean() == 0
    assert score_cases(model, facts, ice.prompter([fact.edit for fact in facts]))["efficacy"].mean() >= 80
