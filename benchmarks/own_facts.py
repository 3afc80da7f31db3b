"""What a new user gets with the defaults, through the command line, checked in plain transformers.

python -m benchmarks.own_facts chat FOLDER
python -m benchmarks.own_facts subjects COUNTERFACT FOLDER
"""

import csv
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.tiny import ROOT

app = typer.Typer()

_RELATIONS = {
    "{} died in the city of": ("Vienna", "Lima", "Naples", "Chicago", "Prague", "Sydney", "Moscow", "Athens"),
    "{} works as a": ("lawyer", "poet", "chemist", "diplomat", "painter", "journalist"),
    "{} is a citizen of": ("Norway", "Brazil", "Japan", "Kenya", "Canada", "Poland"),
}


@app.command()
def chat(folder: Path, model: str = "HuggingFaceTB/SmolLM2-360M-Instruct") -> None:
    """Write the sample corrections, and ask them and the unrelated sample questions through the chat template."""
    corrections, unrelated = (ROOT / f"data/sample_{name}.csv" for name in ("corrections", "questions"))
    _factwright("edit", corrections, "--model", model, "--out", folder / "run")
    _factwright("export", folder / "run", "--to", folder / "model")
    before, after = _answered(model, unrelated), _answered(folder / "model", unrelated)
    right = _answered(folder / "model", corrections)
    print(f"{sum(right)} of {len(right)} corrections come out.")
    kept = sum(map(min, before, after, strict=True))
    print(f"Of {len(before)} unrelated questions {sum(before)} were right, and {kept} still are.")


@app.command()
def subjects(counterfact: Path, folder: Path) -> None:
    """On gpt2: three facts about each of 20 people, in one round and in three; then 20 facts that are answered anew."""
    rewrites, chance = (
        [record["requested_rewrite"] for record in json.loads(counterfact.read_bytes())],
        random.Random(0),
    )
    people = [each["subject"] for each in rewrites if each["relation_id"] in ("P19", "P20", "P27", "P106")][:20]
    three = [(prompt, name, chance.choice(answers)) for prompt, answers in _RELATIONS.items() for name in people]
    first = [(each["prompt"], each["subject"], each["target_new"]["str"]) for each in rewrites[:20]]
    again = []
    for own in rewrites[:20]:
        others = {each["target_new"]["str"] for each in rewrites if each["relation_id"] == own["relation_id"]}
        others -= {own["target_new"]["str"], own["target_true"]["str"]}
        again.append((own["prompt"], own["subject"], chance.choice(sorted(others))))
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows, size in (("one round", three, 100), ("three rounds", three, 20), ("again", first + again, 20)):
        pl.DataFrame(rows, ["prompt", "subject", "answer"], orient="row").write_csv(folder / f"{name}.csv")
        _factwright("edit", folder / f"{name}.csv", "--round-size", size, "--out", folder / name)


def _factwright(*arguments: object) -> None:
    subprocess.run([Path(sys.executable).with_name("factwright"), *map(str, arguments)], check=True)


def _answered(model: Path | str, path: Path) -> list[bool]:
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    questions, answers = zip(*list(csv.reader(path.read_text().splitlines()))[1:], strict=True)
    chats = [[{"role": "user", "content": question}] for question in questions]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    written = network.generate(**inputs, max_new_tokens=32, do_sample=False)[:, inputs["input_ids"].shape[1] :]
    right = []
    for question, answer, reply in zip(questions, answers, tokenizer.batch_decode(written, True), strict=True):
        right.append(bool(re.search(rf"\b{re.escape(answer)}\b", reply, re.IGNORECASE)))
        print("yes" if right[-1] else "no ", question, repr(reply))
    return right


if __name__ == "__main__":
    app()
