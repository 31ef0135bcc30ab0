"""From raw texts to counts: the default vectoriser, in any script."""

import html
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

MAX_WORDS = 20_000

# scikit-learn's list holds some words that carry a theme, and lacks the halves of contractions.
_THEMATIC = (
    "amount bill bottom cry detail empty fill fire front full interest mill serious sincere "
    "system thick thin top"
)
_CONTRACTED = (
    "ain aren couldn did didn does doesn doing don hadn hasn haven having isn just ll shouldn ve "
    "wasn weren wouldn"
)
STOP_WORDS = ENGLISH_STOP_WORDS.difference(_THEMATIC.split()).union(_CONTRACTED.split())

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0002ffff"
_HIRAGANA, _KATAKANA = "\u3041-\u309f", "\u30a1-\u30fa\u30fc"
_THAI_LAO_BURMESE_KHMER = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
_ASCII_WORD = re.compile(r"\b[a-zA-Z][a-zA-Z0-9_]+|\b[0-9]+[a-zA-Z]\w*", re.ASCII)
_TAG = re.compile(r"</?(a|b|br|div|em|h\d|i|img|li|p|span|strong|u|ul)(\s+[\w-]+=[^<>]*)?\s*/?>")
_HAN_RUN = re.compile(f"[{_HAN}]+")
_CHINESE_OR_JAPANESE = re.compile(f"[{_HAN}{_HIRAGANA}{_KATAKANA}]+")
_OTHER_UNSPACED = re.compile(f"[{_THAI_LAO_BURMESE_KHMER}]+")
_SCRIPT_RUN = re.compile(f"[{_HAN}]+|[{_KATAKANA}]+|[^{_HAN}{_HIRAGANA}{_KATAKANA}]+")


@cache
def _word_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and so would cut Hindi words at every vowel sign.
    marks = "".join(c for c in map(chr, range(0x300, 0xFE00)) if unicodedata.category(c)[0] == "M")
    rest = rf"[\w{marks}\u200c\u200d]"
    return re.compile(rf"\b[^\W\d_]{rest}+|\b\d+[^\W\d_]{rest}*|[{_HAN}]")


def normalise(text: str) -> str:
    """Lower the case, give each accented letter one spelling, and drop HTML left by scraping."""
    text = unicodedata.normalize("NFKC", html.unescape(text)).replace("\xad", "").lower()
    return _TAG.sub(" ", text)


def split_words(text: str) -> list[str]:
    """Whole words of two or more characters, with their accents and marks; no bare numbers.

    Examples
    --------
    >>> split_words("l'été 2019, h1n1: फ़िल्म अच्छी")
    ['été', 'h1n1', 'फ़िल्म', 'अच्छी']
    """
    return (_ASCII_WORD if text.isascii() else _word_pattern()).findall(text)


def split_pairs(text: str) -> list[str]:
    """Stand-ins for the words of unspaced Chinese and Japanese.

    Chinese characters give overlapping pairs, as most words have two. Katakana words stay whole,
    and hiragana, which mostly spells grammar, is left out.

    Examples
    --------
    >>> split_pairs("映画音楽のコンサート")
    ['映画', '画音', '音楽', 'コンサート']
    """
    tokens = []
    for run in _SCRIPT_RUN.findall(text):
        if _HAN_RUN.match(run):
            tokens += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
        else:
            tokens += split_words(run)
    return tokens


def _sample(texts: Sequence[str], size: int = 200) -> list[str]:
    return [text[:2000] for text in texts[:: max(1, len(texts) // size)]]


def _is_unspaced(tokens: Sequence[str], script: re.Pattern[str], longest_word: int) -> bool:
    """Whether much of the text lies in runs of `script` that are too long to be words."""
    runs = np.array([len(run) for run in script.findall(" ".join(tokens))], int)
    in_clauses = runs[runs > longest_word].sum()
    return bool(in_clauses > 0.4 * runs.sum() and in_clauses > 0.05 * sum(map(len, tokens)))


def check_segmented(vectorizer: Any, texts: Sequence[str]) -> None:
    """Refuse a vectoriser that would take whole clauses for words."""
    if not isinstance(vectorizer, CountVectorizer) or vectorizer.analyzer != "word":
        return
    prepare, split = vectorizer.build_preprocessor(), vectorizer.build_tokenizer()
    tokens = [token for text in _sample(texts) for token in split(prepare(text))]
    if _is_unspaced(tokens, _OTHER_UNSPACED, 12) or (
        vectorizer.tokenizer is None and _is_unspaced(tokens, _CHINESE_OR_JAPANESE, 4)
    ):
        raise ValueError(
            "The texts have no spaces between their words, so whole clauses would be counted as "
            "words. Segment them first (with jieba, fugashi or PyThaiNLP, say), joining the words "
            "with spaces."
        )


def make_vectorizer(
    texts: Sequence[str],
    *,
    stop_words: Sequence[str] | None = None,
    ngram_range: tuple[int, int] = (1, 1),
) -> CountVectorizer:
    """An unfitted vectoriser for the script and language of `texts`, with no frequency limits."""
    sample = [normalise(text) for text in _sample(texts)]
    tokens = [token for text in sample for token in split_words(text)]
    split = split_pairs if _is_unspaced(tokens, _CHINESE_OR_JAPANESE, 4) else split_words
    if stop_words is None:
        # They are half of English prose, and under a fifth of German or Dutch.
        english = sum(token in STOP_WORDS for token in tokens) > 0.2 * len(tokens)
        stop_words = sorted(STOP_WORDS) if english or "".join(tokens).isascii() else []
    vectorizer = CountVectorizer(
        preprocessor=normalise,
        tokenizer=split,
        token_pattern=None,
        stop_words=sorted({part for word in stop_words for part in split(normalise(word))}) or None,
        ngram_range=ngram_range,
    )
    check_segmented(vectorizer, texts)
    return vectorizer


def choose_words(
    n_holders: np.ndarray,
    n_documents: int,
    *,
    min_df: float | None = None,
    max_df: float | None = None,
    max_words: int | None = None,
) -> np.ndarray:
    """Positions of the words to keep, given how many documents hold each.

    As in scikit-learn, an integer limit is a number of documents and a float is a share of them.
    """

    def in_documents(limit: float) -> float:
        return limit * n_documents if isinstance(limit, float) else limit

    if min_df is None:
        # Follows the amount of text, not the number of documents, so short ones keep their words.
        min_df = max(round(np.sqrt(n_holders.sum()) / 40), 1 if n_documents < 50 else 2)
    ranked = np.argsort(-n_holders, kind="stable")
    ranked = ranked[n_holders[ranked] >= max(in_documents(min_df), 1)]
    if max_df is None:
        # The commonest words are any language's stop words. The cap spares a small vocabulary,
        # in which every word is common.
        ranked = ranked[min((n_holders[ranked] > n_documents / 4).sum(), len(ranked) // 50) :]
    else:
        ranked = ranked[n_holders[ranked] <= in_documents(max_df)]
    if not len(ranked):
        raise ValueError(
            f"No word is left: of {len(n_holders):,} words in {n_documents:,} documents, none is "
            f"in at least {in_documents(min_df):g} of them"
            + ("." if max_df is None else f" and at most {in_documents(max_df):g}.")
        )
    return np.sort(ranked[:max_words])


def fit_vectorizer(
    texts: Sequence[str],
    *,
    min_df: float | None = None,
    max_df: float | None = None,
    max_words: int | None = MAX_WORDS,
    stop_words: Sequence[str] | None = None,
    ngram_range: tuple[int, int] = (1, 1),
) -> tuple[CountVectorizer, sparse.csr_array]:
    """Fit the default vectoriser, and return it with the counts. Limits left out suit the corpus.

    Examples
    --------
    >>> vectorizer, counts = fit_vectorizer(["The plot was thin.", "A thin, thin cast."])
    >>> vectorizer.get_feature_names_out().tolist(), counts.toarray().tolist()
    (['cast', 'plot', 'thin'], [[0, 1, 1], [1, 0, 2]])
    """
    vectorizer = make_vectorizer(texts, stop_words=stop_words, ngram_range=ngram_range)
    if not any(map(vectorizer.build_analyzer(), texts)):
        raise ValueError("The texts hold no words, or only stop words.")
    counts = sparse.csr_array(vectorizer.fit_transform(texts))
    n_holders = np.bincount(counts.indices, minlength=counts.shape[1])
    kept = choose_words(n_holders, len(texts), min_df=min_df, max_df=max_df, max_words=max_words)
    words = vectorizer.get_feature_names_out()[kept].tolist()
    return vectorizer.set_params(vocabulary=words).fit([]), counts[:, kept]
