"""The numbers of topics that a user asks for."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar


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
