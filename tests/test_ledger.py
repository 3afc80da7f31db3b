from hypothesis import given
from hypothesis import strategies as st

from factwright.editing.ledger import Ledger
from factwright.facts.record import Edit

FACTS = st.tuples(st.sampled_from("ABC"), st.sampled_from("xyz"))


@given(st.lists(st.lists(FACTS, min_size=1, max_size=5), max_size=6), st.booleans())
def test_the_history_holds_each_standing_fact_once_and_a_subjects_facts_are_written_together(rounds, together):
    edits = [Edit(f"{s} {r}", s, 0, "answer", group=s if together else None) for each in rounds for s, r in each]
    ledger, history, start = Ledger(edits), {}, 0
    for index, each in enumerate(rounds):
        plan = ledger.enter(ledger.plan(range(start, start := start + len(each))))
        for place in plan.forgotten:
            del history[place]
        history |= {(index, place): number for place, number in enumerate(plan.written)}
        standing = {edit.prompt: number for number, edit in enumerate(edits[:start])}.values()
        assert sorted(history.values()) == sorted(standing) == sorted(ledger.held)
        for group in plan.groups:
            same = [number for number in standing if edits[number].subject == edits[group[0]].subject]
            assert sorted(group) == (sorted(same) if together else group[:1])


def test_a_round_writes_only_a_subjects_latest_facts_again():
    ledger = Ledger([Edit(f"A {number}", "A", 0, "answer", group="A") for number in range(50)])
    ledger.enter(ledger.plan(range(49)))
    assert ledger.plan([49]).written == list(range(29, 50))
