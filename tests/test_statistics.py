import io
import json
import os
import random
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from itertools import accumulate, chain

import polars as pl
import pytest
import torch

from factwright.errors import InputError
from factwright.settings.schema import CorpusSettings
from factwright.statistics.corpus import gather_text
from factwright.statistics.documents import read_documents
from factwright.statistics.entries import moments_of, stored_moments, stored_text, text_of
from factwright.statistics.gradients import gradient_moments
from factwright.statistics.moments import key_moments
from factwright.statistics.names import name_ends
from factwright.store import Builder

DOCUMENTS = [f"Document {number} tells of a city in a country far from here." for number in range(200)]


def gather(model, source, **options):
    small = {"guard_tokens": 50, "perplexity_tokens": 70, "tokens": 300, "max_length": 16}
    return gather_text(model, CorpusSettings(source=str(source), **small | options))


@pytest.fixture
def corpus(tmp_path):
    pl.DataFrame({"text": DOCUMENTS}).write_parquet(tmp_path / "corpus.parquet")
    return tmp_path / "corpus.parquet"


def test_one_packed_pass_equals_a_pass_for_each_document_and_layer(any_tiny, monkeypatch):
    monkeypatch.setattr(any_tiny, "batch_tokens", 20)
    text = [[1, 2, 3, 4], [1, 2, 9], list(range(10, 50)), [1, 2, 3, 4]]
    for layer, moment in key_moments(any_tiny, text, [0, 2]).items():
        keys = []
        with any_tiny.mlps[layer].projection.register_forward_pre_hook(lambda _, x, keys=keys: keys.append(x[0][0])):
            for document in text:
                any_tiny.network(torch.tensor([document], device=any_tiny.device))
        rows = torch.cat(keys).cpu()
        torch.testing.assert_close(moment, rows.T @ rows / len(rows), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("named", [False, True])
def test_gradient_moments_equal_those_of_each_document_in_turn(any_tiny, named):
    pieces = any_tiny.tokenize(["Then Ann Lee", " met Émile", " there. Nobody saw Bo"])["input_ids"]
    text = [any_tiny.opening + list(chain(*pieces)), [1, 2, 9], any_tiny.tokenize(["so it goes on"])["input_ids"][0]]
    ends = [end + len(any_tiny.opening) - 1 for end in accumulate(map(len, pieces))]
    assert name_ends(any_tiny, text[0]) == ends
    for layer, moment in gradient_moments(any_tiny, text, [0, 2], named).items():
        rows = []
        for document in (torch.tensor([each], device=any_tiny.device) for each in text):
            probe = torch.zeros(*document.shape, 32, device=any_tiny.device, requires_grad=True)
            with any_tiny.blocks[layer].register_forward_hook(lambda _, __, output, probe=probe: output + probe):
                rows += torch.autograd.grad(any_tiny.network(document, labels=document).loss, probe)[0][0, 1:-1]
        rows += [rows[end - 1] for end in ends[:2]] * 19 * named  # Nothing follows the last name.
        directions = torch.nn.functional.normalize(torch.stack(rows)).cpu()
        torch.testing.assert_close(moment, 32 * directions.T @ directions / len(rows), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("source", ["self", "file"])
def test_the_three_texts_keep_their_budgets_and_share_nothing(tiny, corpus, source):
    source = corpus if source == "file" else source
    text = gather(tiny, source)
    assert text.pop("names", []) == []
    assert {part: sum(map(len, text[part])) for part in text} == {"perplexity": 70, "guard": 50, "statistics": 300}
    documents = list(chain(*text.values()))
    assert max(map(len, documents)) == 16
    whole = [tuple(document) for document in documents if len(document) == 16]
    assert len(set(whole)) == len(whole)
    larger = gather(tiny, source, tokens=600)
    assert (larger["perplexity"], larger["guard"]) == (text["perplexity"], text["guard"])


def test_names_come_from_no_held_out_document_and_take_half_of_the_moment(tiny, tmp_path):
    lines = [f"So Ann Lee{number} met É{number}. Then they left" for number in range(200)]
    pl.DataFrame({"text": lines}).write_parquet(tmp_path / "named.parquet")
    settings = CorpusSettings(source=str(tmp_path / "named.parquet"), guard_tokens=50, perplexity_tokens=70, tokens=300)
    text = stored_text(Builder(), tiny, settings)
    first = lines.index(tiny.tokenizer.decode(text_of(text, "statistics")[0]))
    assert tiny.tokenizer.batch_decode(text_of(text, "names")[:3]) == [
        f"Ann Lee{first}",
        f"É{first}",
        f"Ann Lee{first + 1}",
    ]
    halves = [key_moments(tiny, text_of(text, part), [1])[1] for part in ("statistics", "names")]
    for named, expected in ((True, sum(halves) / 2), (False, halves[0])):
        torch.testing.assert_close(moments_of(stored_moments(Builder(), tiny, text, settings, [1], named))[1], expected)


def test_held_out_documents_never_reach_the_statistics(tiny, corpus, tmp_path):
    pl.DataFrame({"text": DOCUMENTS[:20]}).write_parquet(tmp_path / "heldout.parquet")
    text = gather(tiny, corpus, heldout=str(tmp_path / "heldout.parquet"))
    assert text["perplexity"][0] not in text["statistics"]
    assert text == gather(tiny, corpus)


def test_a_corpus_with_too_few_tokens_is_refused(tiny, tmp_path):
    pl.DataFrame({"text": DOCUMENTS[:11]}).write_parquet(tmp_path / "few.parquet")
    with pytest.raises(InputError, match=r"few\.parquet is too small.*needs 128"):
        gather(tiny, tmp_path / "few.parquet")


def test_a_folder_of_every_format(tmp_path):
    folder = tmp_path / "corpus"
    (folder / ".git").mkdir(parents=True)
    (folder / ".git/hidden.txt").write_text("never read")
    (folder / "a.jsonl").write_text('{"text": "one"}\r\n\r\n{"text": "two"}', "utf-8-sig")
    pl.DataFrame({"text": ["three", None]}).write_parquet(folder / "b.parquet")
    (folder / "c.TXT").write_text(" ".join(DOCUMENTS))
    documents = list(read_documents(str(folder)))
    assert documents[:3] == ["one", "two", "three"]
    assert len(documents) > 10
    assert " ".join(documents[3:]) == " ".join(DOCUMENTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "one"}\n{"body": "two"}', "a.jsonl, line 2"),
        ("a.parquet", b"not parquet", "Cannot read .*a.parquet"),
        ("a.txt", b"caf\xe9 ", "a.txt is not UTF-8"),
        ("a.pdf", b"", "no corpus at"),
    ],
)
def test_a_bad_corpus_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_documents(str(tmp_path / name)))


def test_wikipedia_is_read_from_the_hub_only_as_far_as_needed(serve):
    noise, shard, sent = random.Random(0), io.BytesIO(), []
    articles = [f"{number} {noise.randbytes(1000).hex()}" for number in range(4000)]
    pl.DataFrame({"title": articles[::-1], "text": articles}).write_parquet(shard, row_group_size=100)
    content = shard.getvalue()
    files = [
        {"type": "file", "oid": "0", "size": len(content), "path": f"20231101.en/train-0000{n}-of-00002.parquet"}
        for n in (1, 0)
    ]

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            if "/resolve/" in self.path:
                first, last = map(int, self.headers["range"].removeprefix("bytes=").split("-"))
                status, body = 206, content[first : last + 1]
                sent.append((self.path, len(body)))
            else:
                status, body = 200, json.dumps(files if "/tree/" in self.path else {"id": "wikipedia"}).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    # The hub's address is read at import, hence the new process.
    script = (
        "from itertools import islice; from factwright.statistics.documents import read_documents;"
        "print(*(text.split()[0] for text in islice(read_documents('wikipedia'), 150)))"
    )
    environment = os.environ | {"HF_ENDPOINT": serve(Hub), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == [str(number) for number in range(150)], result.stderr
    assert {path for path, _ in sent} == {
        "/datasets/wikimedia/wikipedia/resolve/main/20231101.en/train-00000-of-00002.parquet"
    }
    assert sum(size for _, size in sent) < len(content) / 20
