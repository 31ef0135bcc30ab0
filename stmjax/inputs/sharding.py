"""Count a stream of texts into shards, in memory that does not grow with their number."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stmjax.inputs.text import MAX_WORDS, choose_words, make_vectorizer
from stmjax.io.shards import CountShards, write_blocks
from stmjax.saving.migrations import migrate
from stmjax.saving.state import decode, encode

SHARD_CHARACTERS = 20_000_000  # about two million non-zeros
MAX_CANDIDATES = 2_000_000


def _batches(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text) + 50) >= characters:  # an empty text takes memory too
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _count(vectorizer: Any, texts: list[str]) -> tuple[sparse.csr_array, list[str]]:
    if not any(map(vectorizer.build_analyzer(), texts)):
        return sparse.csr_array((len(texts), 0), dtype=np.int32), []
    counts = sparse.csr_array(vectorizer.fit_transform(texts), dtype=np.int32)
    return counts, vectorizer.get_feature_names_out().tolist()


def shard_texts(
    texts: Iterable[str],
    folder: Path,
    *,
    stop_words: Sequence[str] | None = None,
    ngram_range: tuple[int, int] = (1, 1),
    max_words: int | None = MAX_WORDS,
    characters: int = SHARD_CHARACTERS,
    advance: Callable[[int], None] = lambda n: None,
    **limits: float,
) -> None:
    """Write the counts that `fit_vectorizer` would give as shards in `folder`.

    Each batch is split into words once, and kept on disk under a vocabulary of its own until the
    whole stream has settled the shared one.
    """
    holders: Counter[str] = Counter()
    vectorizer, n_documents, batches = None, 0, []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for number, batch in enumerate(_batches(texts, characters)):
            vectorizer = vectorizer or make_vectorizer(
                batch, stop_words=stop_words, ngram_range=ngram_range
            )
            counts, own = _count(vectorizer, batch)
            batches.append(Path(scratch) / f"{number}.npz")
            sparse.save_npz(batches[-1], counts, compressed=False)
            batches[-1].with_suffix(".json").write_text(json.dumps(own))
            in_batch = np.bincount(counts.indices, minlength=len(own)).tolist()
            holders.update(dict(zip(own, in_batch, strict=True)))
            if len(holders) > MAX_CANDIDATES:  # the rarest have no chance of being kept
                holders = Counter(dict(holders.most_common(MAX_CANDIDATES // 2)))
            n_documents += len(batch)
            advance(len(batch))
        if vectorizer is None or not holders:
            raise ValueError("The texts hold no words, or only stop words.")

        candidates = sorted(holders)
        n_holders = np.array([holders[word] for word in candidates])
        kept = choose_words(n_holders, n_documents, max_words=max_words, **limits)
        words = [candidates[at] for at in kept]
        state = encode(vectorizer.set_params(vocabulary=words).fit([]), [], "vectorizer")
        write_blocks(folder, (_renumber(path, words) for path in batches), words, state)


def _renumber(path: Path, words: list[str]) -> sparse.csr_array:
    """A batch's counts in the shared vocabulary."""
    places = pd.Index(words).get_indexer(json.loads(path.with_suffix(".json").read_text()))
    kept = np.flatnonzero(places >= 0)
    counts = sparse.load_npz(path)[:, kept]
    path.unlink()
    columns = places[kept].astype(np.int32)[counts.indices]
    return sparse.csr_array((counts.data, columns, counts.indptr), (counts.shape[0], len(words)))


def shard_vectorizer(shards: CountShards) -> Any:
    """The fitted vectoriser that made these shards, or None."""
    return decode(migrate(shards.vectorizer_state, shards.version), [])
