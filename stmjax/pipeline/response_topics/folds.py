"""Which labelled documents shape the response topics, and which are kept for the intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stmjax.pipeline.folds import deal_folds
from stmjax.pipeline.regression import Sample
from stmjax.pipeline.regression.repeats import merge_groups

HELD_OUT = -1
UNLABELLED = -2

_SHARE = 0.2
# Intervals from fewer than these say little, so the default share rises, up to a half.
_ENOUGH_DOCUMENTS = 200
_ENOUGH_GROUPS = 10


def keep_rows(sample: Sample, kept: np.ndarray) -> Sample:
    """The part of a sample whose documents are `kept`, in the whole sample's units."""
    at = kept[sample.rows]
    groups = sample.groups
    return replace(
        sample,
        rows=sample.rows[at],
        y=sample.y[at],
        free=sample.free[at],
        weights=sample.weights[at] * at.sum() / sample.weights[at].sum(),
        log_exposure=sample.log_exposure[at],
        groups=None if groups is None else np.unique(groups[at], return_inverse=True)[1],
    )


def _classes(sample: Sample) -> Iterator[np.ndarray]:
    """The documents of each class; or all of them, for a numeric response."""
    if not sample.is_categorical:
        yield sample.rows
        return
    codes = sample.y if sample.y.ndim == 1 else sample.y.argmax(1)
    yield from (sample.rows[codes == code] for code in np.unique(codes))


def _levels(sample: Sample) -> Iterator[np.ndarray]:
    """The documents at the rarer value of each control that has only two."""
    for column in sample.free.T:
        values, sizes = np.unique(column, return_counts=True)
        if len(values) == 2:
            yield sample.rows[column == values[sizes.argmin()]]


def assign_folds(
    samples: Sequence[Sample],
    names: Sequence[str],
    groups: np.ndarray | None,
    n_documents: int,
    *,
    share: float | None,
    n_folds: int,
    seed: int,
) -> np.ndarray:
    """Each document's fold among those that shape the topics, or HELD_OUT, or UNLABELLED.

    Groups and copies stay together, and classes are spread evenly. Numeric responses have no say.
    """
    labelled = np.unique(np.concatenate([sample.rows for sample in samples]))
    units = np.full(n_documents, -1)
    owners = labelled if groups is None else groups[labelled]
    if copies := [sample.originals[labelled] for sample in samples if sample.originals is not None]:
        owners = merge_groups([owners, *copies])
    _, units[labelled], sizes = np.unique(owners, return_inverse=True, return_counts=True)
    kinds = [np.unique(units[rows]) for sample in samples for rows in _classes(sample)]
    if share is None:
        fewest = min(len(sample.rows) for sample in samples)
        share = min(max(_SHARE, _ENOUGH_DOCUMENTS / fewest, _ENOUGH_GROUPS / len(sizes)), 0.5)

    # Every so many of a list that is sorted by kind and size, and is otherwise in random order.
    rng = np.random.default_rng(seed)
    members = [np.bincount(kind, minlength=len(sizes)) for kind in sorted(kinds, key=len)]
    keys = [rng.permutation(len(sizes)), sizes, *members[::-1]]
    order = np.lexsort(keys)
    held = np.empty(len(sizes), bool)
    held[order] = np.diff(np.floor(rng.random() + share * np.arange(len(sizes) + 1))) > 0
    # A rare level of a control, or a rare class, can still miss one side.
    levels = [np.unique(units[rows]) for sample in samples for rows in _levels(sample)]
    for kind in [*levels, *sorted(kinds, key=len, reverse=True)]:
        if len(kind) > 1 and np.ptp(held[kind].astype(int)) == 0:
            held[rng.choice(kind)] ^= True

    by_unit = np.full(len(sizes), HELD_OUT)
    by_unit[~held] = deal_folds([key[~held] for key in keys], n_folds)
    folds = np.where(units >= 0, by_unit[units], UNLABELLED)
    for sample, name in zip(samples, names, strict=True):
        for side in (folds == HELD_OUT, folds >= 0):
            _check_side(sample, name, side, units, "document" if groups is None else "group")
    return folds


def _check_side(sample: Sample, name: str, side: np.ndarray, units: np.ndarray, unit: str) -> None:
    rows, needed = sample.rows[side[sample.rows]], sample.free.shape[1] + 3
    if len(rows) < needed:
        problem = f"one part has {len(rows)} documents and needs {needed}"
    elif len(np.unique(units[rows])) < 2:
        problem = "one part has a single group and needs two"
    elif not all(side[members].any() for members in _classes(sample)):
        problem = f"a class is in too few {unit}s to be in both"
    else:
        return
    raise ValueError(
        "Response topics split the labelled documents into one part for the topics and one for "
        f"the intervals, but for {name!r} {problem}. Fit without response topics, or add "
        f"labelled {unit}s."
    )
