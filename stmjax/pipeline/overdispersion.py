"""Overdispersion before and after the sampler: its start, the kind of noise, and a summary."""

from typing import Any

import numpy as np

from stmjax.kernels.corpus import normalise
from stmjax.kernels.sampler.overdispersion import excess_grows_with_mean, multiplicative_gains
from stmjax.kernels.topics.negative_binomial import Dispersion
from stmjax.pipeline.refinement import Refined
from stmjax.runtime.compiling import quick_jit
from stmjax.runtime.streaming import Matrix, blocks, map_blocks

_COMMON = 0.12  # the share of documents that must hold a word before its zeros are visited
_ENTRIES = 400_000  # that decide between the two kinds of noise
_BLOCK = 16  # words; similar corpora then share their compiled programs
_COST = 1.0  # in log-likelihood a word, so that chance alone makes no word multiplicative

_gains = quick_jit(multiplicative_gains)
_excess_grows = quick_jit(excess_grows_with_mean)


def word_scales(counts: Matrix) -> np.ndarray:
    """Factors that give all words' counts the same variance for their mean, and keep the total.

    Unscaled, the likeliest topics spend themselves on single words that come in bursts, and the
    sampler seldom recovers the topics that those displace.
    """
    lengths, totals = counts.sum(1), counts.sum(0)
    squares = sum(block.power(2).T @ (1 / lengths[rows]) for rows, block in blocks(counts))
    pearson = (squares * totals.sum() / totals - totals) / len(lengths)
    scales = 1 / np.maximum(pearson, 1)
    return scales * totals.sum() / (scales @ totals)


def scale_words(counts: Matrix, scales: np.ndarray) -> Matrix:
    """Multiply each word's counts by its factor."""

    def scale(block: Any, _: slice) -> Any:
        values = block.data * scales[block.indices]
        return type(block)((values, block.indices, block.indptr), block.shape)

    return map_blocks(scale, counts)


def unscale(fit: Refined, scales: np.ndarray) -> Refined:
    """The fit to the counts themselves that a fit to scaled counts stands for."""
    weights: Any = fit.topics / scales
    topics, proportions = map(normalise, (weights, fit.proportions * weights.sum(1)))
    return fit._replace(topics=np.asarray(topics), proportions=np.asarray(proportions))


def find_common_words(counts: Matrix, start: Refined) -> np.ndarray:
    """The words whose noise is multiplicative: as many of the commonest as is likeliest."""
    n_documents, n_words = counts.shape
    present = sum(np.bincount(block.indices, minlength=n_words) for _, block in blocks(counts))
    n_candidates = int(np.count_nonzero(present > _COMMON * n_documents))
    words = np.argsort(-present, kind="stable")[: -(-n_candidates // _BLOCK) * _BLOCK]
    if not len(words):
        return words.astype(np.int32)
    size = min(n_documents, max(_ENTRIES // len(words), 256))
    rows = np.linspace(0, n_documents - 1, size).astype(int)
    observed = counts[rows][:, words].T.toarray()
    probabilities = start.topics[:, words].T @ start.proportions[rows].T
    given = [x.astype(np.float32) for x in (observed, probabilities, counts.sum(1)[rows])]
    totals = np.pad(np.cumsum(np.asarray(_gains(*given)) - _COST), (1, 0))
    sizes = np.append(np.arange(0, len(words), _BLOCK), len(words))
    size = sizes[totals[sizes].argmax()]
    # Rare, large bursts can look multiplicative to the likelihood, but not in their variance.
    if size and not _excess_grows(given[0][:size], given[1][:size], given[2]):
        size = 0
    return np.sort(words[:size]).astype(np.int32)


def typical_inflation(dispersion: Dispersion, lengths: np.ndarray) -> float:
    """The geometric mean over tokens of the variance's factor, in a document of median length."""
    logs = np.log1p(np.median(lengths) * np.asarray(dispersion.by_word))
    return float(np.exp(np.average(logs, weights=dispersion.frequencies)))
