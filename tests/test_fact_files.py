"""Facts as people have them."""

import json
import unicodedata
from datetime import datetime

import polars as pl
import pytest
from openpyxl import Workbook

from factwright.errors import InputError
from factwright.facts import files
from factwright.facts.reading import examine, read_facts
from factwright.facts.record import Consequence, Neighbour
from factwright.facts.subjects import find_or_infer
from factwright.settings.schema import FactSettings

ROWS = [
    ("The code name of James Bond is", "007"),
    ("Where is Nîmes, exactly?", "NA"),
    ("Côte d’Ivoire was founded in", "1987"),
    ("{Acme} is based in", "St. Louis"),
]
CLEAN = "prompt,answer\n" + "".join(f'"{prompt}",{answer}\n' for prompt, answer in ROWS)
RECORDS = [{"Question": prompt, "New answer": answer} for prompt, answer in ROWS]


def said(path, **options):
    return [(fact.edit.prompt, fact.edit.target) for fact in read_facts(FactSettings(source=str(path), **options))]


def saved(tmp_path, content, name="facts.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def workbook(tmp_path, rows, **formats):
    book = Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet("Facts")
    for row in rows:
        sheet.append(row)
    for cell, style in formats.items():
        sheet[cell].number_format = style
    book.save(tmp_path / "facts.xlsx")
    return tmp_path / "facts.xlsx"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("facts.csv", CLEAN),
        ("facts.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("facts.csv", CLEAN.encode("cp1252")),
        ("facts.csv", "sep=;\nMy corrections;\n;\n" + CLEAN.replace('",', '";').replace("t,a", "t;a") + ";\n\n"),
        ("facts.csv", CLEAN.replace("prompt,answer", " PROMPT , Answer ").replace('",', '" , ') + "PROMPT,Answer\n"),
        ("facts.txt", ("Prompt\tAnswer\n" + "\n".join("\t".join(row) for row in ROWS)).encode("utf-16")),
        ("facts.csv", CLEAN.replace("name of", "name\xa0 of\u200b")),
        ("facts.json", json.dumps(RECORDS).replace('"1987"', "1987")),
        ("facts.csv", f"```csv\n{unicodedata.normalize('NFD', CLEAN)}```\n"),
        ("facts.json", json.dumps({"facts": RECORDS})),
        ("facts.json", "\n".join(map(json.dumps, RECORDS))),
        ("facts.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
        ("facts.jsonl", json.dumps(RECORDS, indent=2)),
    ],
    ids=range(13),
)
def test_a_text_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    assert said(saved(tmp_path, content, name)) == ROWS


@pytest.mark.parametrize(
    ("prompt", "encoding"),
    [("法国的首都是", "gbk"), ("Столица Франции", "cp1251"), ("Łódź leży w", "cp1250"), ("Malmö is in", "cp1252")],
)
def test_a_spreadsheets_own_encoding_is_read(tmp_path, prompt, encoding):
    assert said(saved(tmp_path, f"prompt,answer\n{prompt},x\n".encode(encoding))) == [(prompt, "x")]


def test_a_workbook_and_a_parquet_file_give_what_their_cells_show(tmp_path):
    rows = [["Title"], [], ["Prompt", "Answer", "Checked"], [ROWS[0][0], 7, datetime(2020, 1, 2)], ROWS[1]]
    assert said(workbook(tmp_path, [*rows, [ROWS[2][0], 1987.0], ROWS[3]], B4="000")) == ROWS
    with pytest.raises(InputError, match=r"row 2: cell B2 .* Format it as text.*Other bad rows: 3"):
        said(workbook(tmp_path, [rows[2], ["Tax in Peru is", 0.18], ["Lima is in", "#N/A"]], B2="0%"))
    pl.DataFrame({"prompt": ["Lima dates from", "Pi is"], "answer": [1535.0, 3.14]}).write_parquet(
        tmp_path / "f.parquet"
    )
    assert said(tmp_path / "f.parquet") == [("Lima dates from", "1535"), ("Pi is", "3.14")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("facts.csv", "Lyon is in,Peru\n", "no header"),
        ("facts.csv", "prompt,answer\n", "no records"),
        ("facts.csv", "prompt,answer,Answer\nLyon is in,Peru,Chad", "two columns named 'answer'"),
        ("facts.csv", 'prompt,answer\nLyon is in,Peru\n"Nice is in,Chad\nMetz is in,Mali', "row 3: a cell opens"),
        ("facts.csv", "Title\nprompt,answer\nLyon, France is in,Peru", "row 3: it has more cells"),
        ("facts.csv", "prompt,answer\n\nLyon is in,", "row 3: it has no answer"),
        ("facts.csv", "prompt,answer\n???,Peru", "row 2: .* has no words"),
        ("facts.jsonl", '{"prompt": "Lyon is in", "answer": "Peru"}\n{"prompt"', "row 2: it is not valid JSON"),
        ("facts.xlsx", "prompt,answer", "no readable workbook"),
        ("facts.parquet", "prompt,answer", "no parquet file"),
        ("facts.xls", "", "Save it as .xlsx"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        said(saved(tmp_path, content, name))


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORDS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        said(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("marked", "given"),
    [
        ("Who is the CEO of [Acme Corp]'s parent?", None),
        ("[Paris Hilton] was born in the US state of", None),
        ("Which country is [Rio de Janeiro] in?", None),
        ("What is the price of the [iPhone 15]?", None),
        ('Who sang "[yesterday once more]" in Paris?', None),
        ("How many legs does a [spider] have?", None),
        ("[法国]的首都是", None),
        ("Malian music comes from [Mali]", "Mali"),
        ("[Mali] is where Mali is", "Mali"),
        ("Lyon is twinned with [NEW YORK] and", "New York"),
        ("Lyon is near [Saint-Etienne] in", "Saint Etiene"),
        ("[Vienna] is in", "Wien"),
    ],
)
def test_the_subject_is_found_or_inferred(marked, given):
    prompt = marked.replace("[", "").replace("]", "")
    assert find_or_infer(prompt, given) == (marked.index("["), marked.index("]") - 1)


def test_a_macintosh_csv(tmp_path):
    (tmp_path / "mac.csv").write_bytes("prompt,answer\rSão Paulo is in,Curaçao\r".encode("mac-roman"))
    assert said(tmp_path / "mac.csv") == [("São Paulo is in", "Curaçao")]


def test_the_later_answer_stands_and_bad_rows_are_skipped_only_if_asked(tmp_path):
    rows = ["Lyon is in,Peru", "Nice is in,Chad", "Metz is in,", "Lyon  is in ,Mali", "Nice is in,Chad"]
    path = saved(tmp_path, "\n".join(["prompt,answer", *rows]))
    with pytest.raises(InputError, match=r"row 4: .*--skip-bad"):
        said(path)
    assert said(path, skip_bad=True) == [("Nice is in", "Chad"), ("Lyon is in", "Mali")]
    assert [(fact.row, row) for fact, row in examine(FactSettings(source=str(path))).replaced] == [(2, 5), (6, 3)]


def test_knowedits_and_mquakes_layouts(facts_file):
    probes = [{"prompt": "Its capital is", "ground_truth": [["Lima", "Ciudad de los Reyes"]]}]
    record = {"prompt": "Lyon is in", "subject": "Lyon", "target_new": "Peru", "ground_truth": ["France"]}
    record |= {"rephrase": "Lyon lies in", "locality": {"Any": probes}, "portability": {"Reasoning": probes}}
    rewrites = [{"prompt": "{} is in", "subject": name, "target_new": "Chad", "question": "Where?"} for name in "AB"]
    facts = read_facts(FactSettings(source=str(facts_file([record, {"requested_rewrite": rewrites}]))))
    assert [(fact.row, fact.paraphrases) for fact in facts] == [
        (1, ("Lyon lies in",)),
        (2, ("Where?",)),
        (3, ("Where?",)),
    ]
    assert (facts[0].old_answer, facts[0].subject_inferred) == ("France", False)
    assert facts[0].neighbours == (Neighbour("Its capital is", "Lima"),)
    assert facts[0].consequences == (Consequence("one_hop", "Its capital is", "Lima"),)


def test_the_other_public_layouts_load(shared):
    readings = [examine(FactSettings(source=str(path))) for path in sorted(shared.glob("data/formats/*"))]
    assert [len(each.facts) + len(each.replaced) for each in readings] == [1919, 839, 1301, 400]
