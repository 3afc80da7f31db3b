"""What `factwright check` prints."""

import json

import typer

from factwright.facts.reading import Reading
from factwright.facts.wording import printable


def print_reading(reading: Reading, as_json: bool) -> None:
    """With `as_json`, standard output holds the facts alone."""
    notes = [(fact.row, f"left out, since row {row} has the same prompt") for fact, row in reading.replaced]
    for fact in reading.facts:
        edit = fact.edit
        if as_json:
            record = {"prompt": edit.prompt, "subject": edit.subject, "target": edit.target}
            more = {"old_answer": fact.old_answer, "paraphrases": fact.paraphrases}
            typer.echo(json.dumps(record | more | {"subject_inferred": fact.subject_inferred}))
        elif fact.subject_inferred:
            notes.append((fact.row, f"subject inferred: {edit.frame(f'[{edit.subject}]')}"))
    for row, note in sorted(notes):
        typer.echo(f"Row {row}: {printable(note)}", err=as_json)
    for row, problem in reading.problems.items():
        typer.echo(f"{reading.path}, row {row}: {printable(problem)}.", err=True)
    typer.echo(f"{len(reading.facts):,} facts, {len(reading.problems):,} bad rows.", err=as_json)
