"""Counts too large for memory, as a folder of sparse blocks that are read one at a time."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from stmjax.io.atomic import atomic_folder
from stmjax.io.matrices import read_bare
from stmjax.io.memory import require_memory

FORMAT, FORMAT_VERSION = "stmjax shards", 2  # in step with saved models, for the vectoriser
MANIFEST = "shards.json"


def holds_shards(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a folder of shards."""
    return (Path(path) / MANIFEST).is_file()


class CountShards(Sequence[sparse.csr_array]):
    """A count matrix on disk. Item `i` is its i-th block of documents, read when asked for.

    Parameters
    ----------
    folder : str or path
        As `stmjax shard` or `write_shards` wrote it.

    Attributes
    ----------
    shape : (n_documents, n_words)
    nnz : int
    starts : ndarray of shape (n_shards + 1,)
        Block `i` holds documents `starts[i]` to `starts[i + 1]`.
    block_nnz : ndarray of shape (n_shards,)
    words : ndarray of str
    word_counts : ndarray of shape (n_words,)
    whole : bool
        Whether all counts are whole numbers.
    vectorizer_state : JSON or None
        The vectoriser that made the counts, as a saved model holds it.

    Examples
    --------
    >>> blocks = [np.array([[2, 0, 1]]), np.array([[0, 4, 0], [1, 1, 0]])]
    >>> shards = write_shards(getfixture("tmp_path"), blocks, ["plot", "cast", "score"])
    >>> shards.shape, shards.nnz, len(shards), shards[1].shape
    ((3, 3), 5, 2, (2, 3))
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        path = self.folder / MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] != FORMAT or manifest["version"] > FORMAT_VERSION:
                raise ValueError(f"it is {manifest['format']!r}, version {manifest['version']}")
            sizes = np.array(manifest["shards"], np.int64).reshape(-1, 2)
            self.words = np.array(manifest["words"], object)
            self.word_counts = np.array(manifest["word_counts"], np.float64)
            self.whole, self.vectorizer_state = manifest["whole"], manifest["vectorizer"]
            self.version: int = manifest["version"]
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or from a newer stmjax: {error}.") from error
        self.starts, self.block_nnz = np.append(0, np.cumsum(sizes[:, 0])), sizes[:, 1]
        self.shape, self.nnz = (int(self.starts[-1]), len(self.words)), int(self.block_nnz.sum())

    def __len__(self) -> int:
        return len(self.block_nnz)

    def __getitem__(self, number: int) -> sparse.csr_array:  # type: ignore[override]
        number = range(len(self))[number]
        path = self.folder / _block_name(number)
        block, n_rows = read_bare(path), self.starts[number + 1] - self.starts[number]
        if block.shape != (n_rows, self.shape[1]) or block.nnz != self.block_nnz[number]:
            raise ValueError(f"{path} is not the block that {MANIFEST} describes.")
        return block.astype(np.float64)

    def __iter__(self) -> Iterator[sparse.csr_array]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self):,} shards of {self.shape[0]:,} documents x {self.shape[1]:,} words>"

    def load(self) -> sparse.csr_array:
        """The whole matrix, in memory."""
        require_memory(24 * self.nnz, f"Loading all of {self.folder}")
        return sparse.vstack(list(self), format="csr")


def _block_name(number: int) -> str:
    return f"shard-{number:05}.npz"


def write_blocks(
    folder: Path, blocks: Iterable[Any], words: Sequence[str], vectorizer_state: Any = None
) -> None:
    """Write blocks of documents and their manifest, holding one block at a time."""
    sizes, totals, whole = [], np.zeros(len(words)), True
    for number, given in enumerate(blocks):
        block = sparse.csr_array(given, copy=True)
        block.sum_duplicates()
        block.eliminate_zeros()
        if block.shape[1:] != (len(words),):
            raise ValueError(f"Block {number} has shape {block.shape}, for {len(words):,} words.")
        if not (np.isfinite(block.data) & (block.data > 0)).all():
            raise ValueError(f"Block {number} holds negative, missing or infinite counts.")
        if (block.data == np.rint(block.data)).all():
            block = block.astype(np.min_scalar_type(int(block.data.max(initial=0))))
        else:
            whole = False
        sparse.save_npz(folder / _block_name(number), block, compressed=False)
        sizes.append([block.shape[0], block.nnz])
        totals += np.bincount(block.indices, block.data, len(words))
    if not sizes:
        raise ValueError("There are no blocks to write.")
    manifest = {"format": FORMAT, "version": FORMAT_VERSION, "shards": sizes, "whole": whole}
    manifest |= {
        "words": list(words),
        "word_counts": totals.tolist(),
        "vectorizer": vectorizer_state,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest))


def earlier_files(folder: str | os.PathLike[str]) -> list[str]:
    """The files that new shards replace. A folder that holds anything else is refused."""
    names = [file.name for file in Path(folder).glob("[!.]*")]
    if names and not holds_shards(folder):
        raise ValueError(f"{folder} holds other files. Shards need a folder of their own.")
    return [name for name in names if name.startswith("shard")]


def write_shards(
    folder: str | os.PathLike[str], blocks: Iterable[Any], words: Sequence[str]
) -> CountShards:
    """Write a count matrix a block of documents at a time. See `CountShards` for an example.

    Parameters
    ----------
    folder : str or path
        Earlier shards there are replaced only once the new ones are whole.
    blocks : iterable of sparse matrices or arrays, each of shape (n, n_words)
    words : sequence of str
    """
    with atomic_folder(folder, earlier_files(folder)) as scratch:
        write_blocks(scratch, blocks, [str(word) for word in words])
    return CountShards(folder)
