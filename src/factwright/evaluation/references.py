"""Reference texts about each answer, and the TF-IDF weights by which Consistency compares text with them."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from factwright.errors import InputError, first_line
from factwright.facts.downloads import download

_PUBLISHED = "attribute_snippets"
_IDF_FILE, _VOCABULARY_FILE = "idf.npy", "tfidf_vocab.json"


def reference_files(source: str) -> list[Path]:
    """The file of texts and then, where they lie beside it, MEMIT's two files of word weights."""
    path = Path(source).expanduser()
    if source == _PUBLISHED and not path.is_file():
        return [download(name) for name in (f"{_PUBLISHED}.json", _IDF_FILE, _VOCABULARY_FILE)]
    if not path.is_file():
        raise InputError(f"evaluation.references: there is no file {source}. Give one, or the name {_PUBLISHED}.")
    weights = [path.with_name(_IDF_FILE), path.with_name(_VOCABULARY_FILE)]
    return [path, *weights] if all(file.is_file() for file in weights) else [path]


class References:
    def __init__(self, source: str) -> None:
        path, *weights = reference_files(source)
        self._texts: dict[str, list[str]] = defaultdict(list)
        try:
            for group in json.loads(path.read_bytes()):
                self._texts[f"{group['relation_id']}/{group['target_id']}"] += [s["text"] for s in group["samples"]]
            self._idf = _read_idf(*weights) if weights else _fit_idf(t for ts in self._texts.values() for t in ts)
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise InputError(
                f"{path} is not laid out as MEMIT's {_PUBLISHED}.json ({first_line(error)}). Replace it."
            ) from error

    def similarity(self, topic: str | None, text: str) -> float | None:
        """The TF-IDF cosine between the text and all that is held on the topic; None where nothing is."""
        if topic is None or not self._texts.get(topic):
            return None
        first, second = self._vector(text), self._vector(" ".join(self._texts[topic]))
        lengths = math.hypot(*first.values()) * math.hypot(*second.values())
        return sum(weight * second.get(word, 0) for word, weight in first.items()) / lengths if lengths else 0

    def _vector(self, text: str) -> dict[str, float]:
        return {word: count * self._idf[word] for word, count in Counter(_words(text)).items() if word in self._idf}


def _words(text: str) -> list[str]:
    """As scikit-learn's vectoriser splits text, since the published weights are for its words."""
    return re.findall(r"\b\w\w+\b", text.lower())


def _read_idf(weights: Path, vocabulary: Path) -> dict[str, float]:
    idf = np.load(weights, allow_pickle=False).tolist()
    return {word: idf[index] for word, index in json.loads(vocabulary.read_bytes()).items()}


def _fit_idf(texts: Iterable[str]) -> dict[str, float]:
    documents = [set(_words(text)) for text in texts]
    counts = Counter(word for document in documents for word in document)
    return {word: math.log((1 + len(documents)) / (1 + count)) + 1 for word, count in counts.items()}
