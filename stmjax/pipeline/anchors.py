"""Starting topics from anchor words, found by successive projection or by a one-class SVM."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg

from stmjax.kernels.topics import anchors
from stmjax.kernels.topics.anchors import WordSpace
from stmjax.runtime.batches import sum_batches
from stmjax.runtime.parallel import one_blas_thread
from stmjax.runtime.streaming import Matrix, in_memory

_ALIGNED = 0.95  # a cosine
_MAX_NON_ZEROS = 4_000_000  # beyond this, two passes replace the subspace iteration's many
_GRAM_WORDS = 2000
_MAX_SLICES = 128  # of documents; each holds an eighth of the limit on non-zeros


def _embed_large(counts: Matrix, n_topics: int) -> WordSpace:
    """An exact SVD among the most frequent words, which then places the others.

    Rare words add more noise than signal: with them, a large corpus's weaker topics are lost.
    """
    totals, lengths = counts.sum(0), counts.sum(1)
    common = np.argsort(-totals, kind="stable")[: max(_GRAM_WORDS, 10 * n_topics)]
    common = np.sort(common[totals[common] > 0])
    # A row's dense copy counts as work too, which bounds a slice of short documents.
    work = counts.indptr + 32 * np.arange(len(counts.indptr), dtype=np.int64)
    ends = np.linspace(0, work[-1], 2 + 8 * int(work[-1]) // _MAX_NON_ZEROS)
    slices = [slice(*rows) for rows in pairwise(np.unique(np.searchsorted(work, ends)))]
    slices = slices[:: -(-len(slices) // _MAX_SLICES)]
    roots = np.sqrt(anchors.document_weights(lengths))[:, None]

    def read(rows: slice) -> Any:
        return counts[rows].multiply(roots[rows]).tocsr().astype(np.float32)

    def moments(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        block = read(rows)
        dense = block[:, common].toarray()
        return dense.T @ dense, block.T @ (roots[rows, 0] * lengths[rows])

    gram, frequencies = one_blas_thread(sum_batches)(moments, slices)
    scale = (frequencies > 0) / np.sqrt(np.maximum(frequencies, 1e-30))
    gram *= scale[common, None] * scale[common]
    n_spare = max(len(common) - n_topics, 0)
    values, basis = linalg.eigh(gram, subset_by_index=(n_spare, len(common) - 1))
    noise = (np.trace(gram) - values.sum()) / n_spare if n_spare else 0
    values, basis = np.maximum(values[::-1], 0), basis[:, ::-1]

    padded = np.zeros((len(totals), basis.shape[1]), np.float32)
    padded[common] = scale[common, None] * basis
    (vectors,) = sum_batches(lambda rows: ((block := read(rows)).T @ (block @ padded),), slices)
    # Only a word's product with itself holds sampling noise, and the others have no such term.
    vectors = scale[:, None] * vectors / np.maximum(values - noise, 1e-6 * values[0])
    vectors[common] = basis
    candidates = np.isin(np.arange(len(totals)), common) & (frequencies > 0)
    # Words that the slices missed must not start at zero.
    frequencies = np.where(frequencies > 0, frequencies / frequencies.sum(), totals / totals.sum())
    parts: list[Any] = [part.astype(np.float32) for part in (vectors, np.sqrt(values), frequencies)]
    return WordSpace._make([*parts, candidates & anchors.frequent_words(totals, n_topics)])


def is_large(counts: Matrix) -> bool:
    """Whether the anchors come from the most frequent words alone."""
    return counts.nnz > _MAX_NON_ZEROS


def embed(counts: Matrix, n_topics: int) -> WordSpace:
    """Locate the words, on the host. Refuses more topics than the counts have dimensions."""
    if is_large(counts):
        space = _embed_large(counts, n_topics)
    else:
        rng = np.random.default_rng(0)  # one start for every seed is what makes seeds agree
        size = anchors.subspace_size(n_topics, counts.shape[1])
        start: Any = rng.standard_normal((counts.shape[1], size), np.float32)
        whole = in_memory(counts, "Finding anchor words").astype(np.float32)
        space = anchors.embed_words(whole, start, n_topics)
    rank = int((space.singular_values > 2e-3 * space.singular_values[0]).sum())
    if rank < n_topics:
        raise ValueError(
            f"These documents vary in only {rank} independent way{'s' * (rank != 1)}, so they "
            f"cannot hold {n_topics} topics. Ask for at most {rank}, or give more varied documents."
        )
    return space


def group_by_svm(space: WordSpace) -> list[np.ndarray]:
    """The paper's anchor search: one group of words a topic.

    On the unit sphere the words fill a cone, and a one-class SVM scores its edges lowest. The paper
    leaves open how many to take: of K to 8K, take the grouping whose centres span most volume.
    """
    from scipy.cluster.hierarchy import cut_tree, linkage
    from sklearn.svm import OneClassSVM

    words, n_topics = np.flatnonzero(space.candidates), space.vectors.shape[1]
    points = np.asarray(space.vectors[words], float)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    svm = OneClassSVM(kernel="linear", nu=min(0.5, n_topics / len(words)), tol=1e-6)
    order = np.argsort(svm.fit(points).decision_function(points), kind="stable")

    def group(size: int) -> list[np.ndarray]:
        lowest = order[:size]
        labels = cut_tree(linkage(points[lowest], "ward"), n_topics)[:, 0] if size > 1 else 0
        clusters = [lowest[np.atleast_1d(labels == topic)] for topic in range(n_topics)]
        # Anchors of one topic point the same way as the cluster's most extreme word.
        return [members[points[members] @ points[members[0]] > _ALIGNED] for members in clusters]

    def volume(groups: list[np.ndarray]) -> float:
        return np.linalg.slogdet([points[members].mean(0) for members in groups])[1]

    sizes = sorted({min(multiple * n_topics, len(words)) for multiple in range(1, 9)})
    return [words[members] for members in max(map(group, sizes), key=volume)]


def find_groups(space: WordSpace, search: str) -> list[np.ndarray]:
    """Each topic's anchor words."""
    if search == "svm":
        return group_by_svm(space)
    return list(np.asarray(anchors.find_anchors(space))[:, None])


def start_topics(counts: Matrix, n_topics: int, search: str) -> np.ndarray:
    """Topics to refine, in float32."""
    space = embed(counts, n_topics)
    points = anchors.locate_words(space)
    corners: Any = np.stack([points[group].mean(0) for group in find_groups(space, search)])
    return np.asarray(anchors.topics_from_corners(space, corners), np.float32)
