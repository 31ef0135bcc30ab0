"""The estimators' side of choosing the number of topics."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_scalar

from stmjax.pipeline.regression import Sample
from stmjax.pipeline.search import choose, search


def read_candidates(n_components: Any) -> list[int] | None:
    """The numbers of topics that `n_components` allows; None for `"auto"`."""
    if isinstance(n_components, str):
        if n_components == "auto":
            return None
        raise ValueError(
            f'n_components is a number, a list of numbers or "auto", not {n_components!r}.'
        )
    numbers = list(n_components) if np.ndim(n_components) else [n_components]
    if not numbers:
        raise ValueError("n_components is an empty list. Give some numbers of topics to compare.")
    return [int(check_scalar(number, "n_components", Integral, min_val=1)) for number in numbers]


def search_table(
    model: Any, counts: sparse.csr_array, candidates: list[int] | None, samples: Sequence[Sample]
) -> pd.DataFrame:
    """Run the search, and return a row for each number of topics that was tried."""
    n_folds = getattr(model, "cv", 5)
    trials = search(counts, candidates, samples, n_folds=n_folds, verbose=model.verbose)
    table = pd.DataFrame(trials).rename(columns={"n_topics": "n_components"})
    errors = np.array(table.pop("prediction_errors").tolist())
    for name, column in zip(getattr(model, "target_names_", ()), errors.T, strict=True):
        table["prediction_error" + f"[{name}]" * (len(samples) > 1)] = column
    return table.assign(chosen=table["n_components"] == choose(trials))
