"""Starting topics from anchor words, found by successive projection or by a one-class SVM."""

from typing import Any

import numpy as np

from stmjax.kernels import anchors
from stmjax.kernels.anchors import WordSpace
from stmjax.pipeline.streaming import Matrix, in_memory, select

_ALIGNED = 0.95  # a cosine
_MAX_NON_ZEROS = 4_000_000  # more documents than this holds do not improve a start


def embed(counts: Matrix, n_topics: int) -> WordSpace:
    """Locate the words, on the host. Refuses more topics than the counts have dimensions."""
    rng = np.random.default_rng(0)  # one start for every seed is what makes seeds agree
    word_totals = counts.sum(0)
    if counts.nnz > _MAX_NON_ZEROS:
        counts = select(counts, rng.random(counts.shape[0]) < _MAX_NON_ZEROS / counts.nnz)
    counts = in_memory(counts, "Finding anchor words")
    size = anchors.subspace_size(n_topics, counts.shape[1])
    start: Any = rng.standard_normal((counts.shape[1], size), np.float32)
    space = anchors.embed_words(counts.astype(np.float32), start, n_topics)
    rank = int((space.singular_values > 2e-3 * space.singular_values[0]).sum())
    if rank < n_topics:
        raise ValueError(
            f"These documents vary in only {rank} independent way{'s' * (rank != 1)}, so they "
            f"cannot hold {n_topics} topics. Ask for at most {rank}, or give more varied documents."
        )
    # Words that the sample of documents missed must not start at zero.
    missed = (space.frequencies == 0) * word_totals / word_totals.sum()
    return space._replace(frequencies=(space.frequencies + missed).astype(np.float32))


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
