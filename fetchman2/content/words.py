"""Tells a text's language, counts its words and ranks its keywords, in any script."""

import re
from collections import Counter
from functools import cache
from importlib.resources import files
from itertools import filterfalse
from math import log
from typing import Any

from fetchman2.catalog import load

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
_HIRAGANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc\uff66-\uff9f"
_UNSPACED = _HAN + _HIRAGANA + _KATAKANA
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_KANA = re.compile(f"[{_HIRAGANA}{_KATAKANA}]")
# Japanese changes script where a word ends: a stem with its ending, a loan word, or a particle.
_JAPANESE_WORD = re.compile(
    f"[{_HAN}]{{1,2}}(?![{_HAN}])(?:(?![はがをにのでともへや])[{_HIRAGANA}]){{0,2}}"
    f"|[{_HAN}]{{2}}|[{_KATAKANA}]+|[はがをにのともへや]|(?:(?![はがをにの])[{_HIRAGANA}]){{1,3}}"
)
_JAPANESE_NOUN = re.compile(f"[{_HAN}]{{2,}}|[{_KATAKANA}]{{2,}}")
_CHINESE_PUNCTUATION = re.compile(
    "[\u3001-\u3004\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]"
)
_EDGES = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~«»¿¡·•…¶©®™।،\u2013\u2014\u2018\u2019“”„→←"
# Letters with their combining marks, which \w leaves out, and with joiners as in "node.js".
_TERM = re.compile(r"[^\W\d_][\w\u0300-\u036f\u0591-\u0dff\u0e31-\u0e4e.+#-]{1,39}")
_ELIDED = re.compile(r"['\u2019]s$|^(?:[ldjnscm]|qu|[dn]ell|all)['\u2019]")
_LONGEST_RUN = 200
_SAMPLE = 1500  # Bytes that the language is told from.
_TOO_SHORT = 30  # Bytes.


def detect_language(text: str) -> str | None:
    """None if the text is too short or too mixed to tell."""
    # From all over the text, since a page may start with a list of names or a quotation.
    step = max(len(text) // 5, _SAMPLE // 5)
    sample = " ".join(text[at : at + _SAMPLE // 5] for at in range(0, len(text), step))
    if len(sample.encode()) < _TOO_SHORT:
        return None
    found = _detector().FindLanguage(sample)
    if not found.is_reliable or found.language == "und":
        return None
    return "he" if found.language == "iw" else str(found.language)


@cache
def _detector() -> Any:
    return load("gcld3:NNetLanguageIdentifier")(min_num_bytes=0, max_num_bytes=_SAMPLE)


class Words:
    def __init__(self, text: str) -> None:
        self.unspaced: list[str] = []
        self.nouns: list[str] = []
        if not text.isascii() and (runs := _UNSPACED_RUN.findall(text)):
            self._segment(" ".join(runs))
            text = _CHINESE_PUNCTUATION.sub(" ", _UNSPACED_RUN.sub(" ", text))
        self.spaced = Counter(text.lower().split())

    def _segment(self, text: str) -> None:
        if len(_KANA.findall(text)) * 10 > len(text):
            self.unspaced = _JAPANESE_WORD.findall(text)
            self.nouns = _JAPANESE_NOUN.findall(text)
        else:
            cut = load("rjieba:cut")
            runs = re.findall(f"[^ ]{{1,{_LONGEST_RUN}}}", text)
            self.unspaced = [word for word in cut(" ".join(runs)) if word != " "]
            self.nouns = [word for word in self.unspaced if len(word) > 1]

    def count(self) -> int:
        spaced = sum(
            count
            for word, count in self.spaced.items()
            if word.isalpha() or any(map(str.isalnum, word))
        )
        return spaced + len(self.unspaced)

    def keywords(self, title: str, how_many: int = 10) -> list[str]:
        """Frequent words first, favouring long ones and those of the title."""
        counts = Counter({word: n for word, n in self.spaced.items() if word.isalpha()})
        for written in filterfalse(str.isalpha, self.spaced):
            word = written.strip(_EDGES)
            if word.isalpha() or _TERM.fullmatch(word := _ELIDED.sub("", word)):
                counts[word] = counts.get(word, 0) + self.spaced[written]
        counts.update(self.nouns)
        frequent = counts.most_common()[: 15 * how_many]
        stop = _stop_words_of(dict(frequent[:40]))
        title = title.lower()[:500]
        in_title = {word.strip(_EDGES) for word in title.split()}
        scores: dict[str, float] = {}
        for word, count in frequent:
            if word in stop or not 1 < len(word) <= 40:
                continue
            unspaced = word[0] >= "\u3000"
            named = word in title if unspaced else word in in_title
            length = min(len(word) * (3 if unspaced else 1), 8)
            if word.endswith("s") and word[:-1] in counts and word[:-1] not in stop:
                word = max(word[:-1], word, key=counts.__getitem__)
            elif counts.get(f"{word}s", 0) > count and f"{word}s" not in stop:
                word += "s"
            scores[word] = scores.get(word, 0) + count * log(length) * (2 if named else 1)
        return sorted(scores, key=scores.__getitem__, reverse=True)[:how_many]


def _stop_words_of(counts: dict[str, int]) -> frozenset[str]:
    """Those of the text's language, found by trying: German "war" is a keyword in English."""
    lists = _stop_words()
    best = max(lists.values(), key=lambda words: sum(counts[w] for w in words.intersection(counts)))
    return best | lists["en"]


@cache
def _stop_words() -> dict[str, frozenset[str]]:
    text = files(__package__).joinpath("stop_words.txt").read_text("utf-8")
    paragraphs = [paragraph.split() for paragraph in text.split("\n\n")]
    return {language.rstrip(":"): frozenset(words) for language, *words in paragraphs}
