import json
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from factwright.errors import InputError
from factwright.facts import files, reading
from factwright.facts.record import Consequence, Edit, Neighbour
from factwright.facts.table import facts_table, read_facts_table
from factwright.settings.schema import FactSettings

ZSRE = {
    "src": "Which river flows through Vienna?",
    "subject": "Vienna",
    "answers": ["the Danube"],
    "alt": "the Nile",
    "rephrase": "On which river does Vienna lie?",
    "loc": "nq question: how many legs has a spider",
    "loc_ans": "eight",
}


def counterfact(**rewrite):
    base = {"prompt": "{} lies in", "subject": "Lyon", "target_new": {"str": "Peru"}, "target_true": {"str": "France"}}
    return {"requested_rewrite": base | rewrite, "neighborhood_prompts": ["Nice lies in"]}


def read(source, **options):
    return reading.read_facts(FactSettings(source=str(source), **options))


def test_counterfact(facts_file):
    (fact,) = read(facts_file([counterfact(prompt="In {x}, {} lies in ")]))
    assert fact.edit == Edit("In {x}, Lyon lies in", "Lyon", 8, "Peru")
    assert (fact.old_answer, fact.neighbours) == ("France", (Neighbour("Nice lies in", "France"),))


def test_zsre_with_either_target(facts_file):
    (true,), (altered,) = read(facts_file([ZSRE])), read(facts_file([ZSRE]), zsre_target="alt")
    assert (true.edit.target, altered.edit.target, altered.old_answer) == ("the Danube", "the Nile", "the Danube")
    assert true.neighbours == (Neighbour("nq question: how many legs has a spider?", "eight"),)
    assert (true.scoring, true.edit.subject_start) == ("tokens", 26)


def test_rephrasings_similar_subjects_and_portability(facts_file, tmp_path):
    hop = {"portability": {"New Question": "Its capital?", "New Answer": "Lima"}}
    more = {"rephrasings": ["{} is in", "In Lyon, "], "similar_subjects": ["Metz"], "alternative_subject": "Lyons"}
    path = facts_file([counterfact() | hop | more, ZSRE | {"inverse question": "What is on the Nile?"}])
    first, second = read(path)
    assert first.rephrasings == ("Lyon is in", "In Lyon,")
    assert first.edit.rephrasings == ()
    assert first.neighbours[1] == Neighbour("Metz lies in", "France")
    assert first.consequences == (
        Consequence("one_hop", "Its capital?", "Lima"),
        Consequence("subject_alias", "Lyons lies in", "Peru"),
    )
    assert (second.edit.target, second.consequences[0].answer) == ("the Nile", "Vienna")
    assert read(path, zsre_target="answers")[1].consequences == ()
    facts_table([first, second]).write_parquet(tmp_path / "table")
    assert read_facts_table(tmp_path / "table") == [first, second]
    with pytest.raises(InputError, match="row 1: the subject 'Lyon' is not in the prompt 'It is in'"):
        read(facts_file([counterfact() | {"rephrasings": ["It is in"]}]))


def test_every_record_of_the_portability_sets_has_its_question(shared):
    counts = [[len(fact.consequences) for fact in read(path)] for path in sorted(shared.glob("data/portability/*"))]
    assert counts == [[1] * size for size in (1031, 213, 385, 1037)]


def test_a_zsre_subject_is_taken_as_its_question_spells_it(facts_file):
    assert read(facts_file([ZSRE | {"subject": "Viena"}]))[0].edit.subject == "Vienna"
    with pytest.raises(InputError, match="'Wien' is not in the prompt"):
        read(facts_file([ZSRE | {"subject": "Wien"}]))


def test_a_subject_is_found_as_a_whole_word(facts_file):
    (fact,) = read(facts_file([counterfact(prompt="Malian music from Mali is", subject="Mali")]))
    assert fact.edit.subject_start == 18


def test_a_no_break_space_stays_as_counterfact_has_them(facts_file):
    assert read(facts_file([counterfact(subject="Route\xa09")]))[0].edit.prompt == "Route\xa09 lies in"


def test_a_number_keeps_its_digits(tmp_path):
    (tmp_path / "facts.json").write_text(json.dumps([counterfact(target_new="N")]).replace('"N"', "1.50"))
    assert read(tmp_path / "facts.json")[0].edit.target == "1.50"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, facts_file, encoding):
    records = [counterfact(subject="Nîmes")]
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps(records, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert read(saved) == read(facts_file(records))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (counterfact(prompt="Paris lies in"), "the subject 'Lyon' is not in the prompt"),
        (ZSRE | {"subject": "Graz"}, "the subject 'Graz' is not in the prompt"),
        (ZSRE | {"answers": []}, "'answers' is empty"),
        (counterfact(target_new={"str": " "}), "'requested_rewrite.target_new'"),
        (counterfact(subject="x" * 2001), "'requested_rewrite.subject'.*2000"),
        (counterfact(subject="\ud800"), "'requested_rewrite.subject'"),
        ({"question": "?"}, "it has no answer"),
        (7, "it is no record"),
    ],
)
def test_a_bad_row_is_named(facts_file, record, message):
    with pytest.raises(InputError, match=f"facts.json, row 2: {message}.*Other bad rows: 4."):
        read(facts_file([ZSRE, record, ZSRE, record]))
    assert len(read(facts_file([ZSRE, record]), limit=1)) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[\n{"src": }]', "line 2, column 9"),
        (b"", "line 1"),
        (b"[]", "no records"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=["broken", "empty", "no facts", "deep"],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "facts.json").write_bytes(content)
    with pytest.raises(InputError, match=f"facts.json.*{message}"):
        read(tmp_path / "facts.json")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(files.MAX_MEGABYTES * 10**6 + 1)
    with pytest.raises(InputError, match="larger than 500 MB"):
        read(tmp_path / "huge.json")


def test_a_named_data_set_is_downloaded_once(tmp_path, serve, monkeypatch):
    served = tmp_path / "zsre_mend_eval.json"
    served.write_text(json.dumps([ZSRE]))
    monkeypatch.setenv("FACTWRIGHT_DATA_URL", serve(partial(SimpleHTTPRequestHandler, directory=tmp_path)))
    first = read("zsre")
    served.unlink()
    assert first[0].edit.subject == "Vienna"
    assert read("zsre") == first
    with pytest.raises(InputError, match=r"Cannot download .*counterfact\.json: 404"):
        read("counterfact")


def test_the_table_keeps_every_field(tmp_path, facts_file):
    facts = read(facts_file([ZSRE, counterfact(), {"prompt": "Nice is in", "answer": "Chad"}]))
    facts_table(facts).write_parquet(tmp_path / "facts.parquet")
    assert read_facts_table(tmp_path / "facts.parquet") == facts


def test_no_neighbour_in_the_sample_is_about_an_edited_subject(sample_facts):
    subjects = {fact.edit.subject for fact in sample_facts}
    assert len(subjects) == 200
    prompts = {f" {neighbour.prompt} " for fact in sample_facts for neighbour in fact.neighbours}
    assert not [prompt for prompt in prompts for subject in subjects if f" {subject} " in prompt]


@pytest.mark.parametrize(
    "name", ["counterfact_2000", "counterfact_dev_10000", "zsre_2000", "zsre_dev_3000", "zsre_train_1000"]
)
def test_the_public_files_load(shared, name):
    facts = read(shared / f"data/{name}.json")
    assert len(facts) + (name == "counterfact_dev_10000") == int(name.rpartition("_")[2])  # One prompt comes twice.
    assert all(f.edit.prompt[f.edit.subject_start : f.edit.subject_end] == f.edit.subject for f in facts)
