"""The attributes that words are regressed on: numbers as they are, categories as indicators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stmjax.inputs.controls import Encoding, check_independent, fit_controls

ROLE = "attribute"


@dataclass(frozen=True)
class Attributes:
    """How attributes and controls become one design, with the attributes first.

    A category of two levels is one indicator, of the later level. With more, each level has its
    own, so that none is a reference and the penalty treats them alike.
    """

    encoding: Encoding
    controls: Encoding

    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        widths = [1 if levels is None else len(levels) for levels in self.encoding.levels]
        kept = np.concatenate([np.arange(width) >= (width == 2) for width in widths])
        return kept, np.repeat(np.arange(len(widths)), widths)[kept]

    @property
    def names(self) -> list[str]:
        """The attributes' headings, such as `rating` and `party[R]`."""
        return np.array(self.encoding.names, object)[self._layout()[0]].tolist()

    @property
    def free(self) -> np.ndarray:
        """Which columns of the design are controls."""
        return np.arange(len(self.names) + len(self.controls.names)) >= len(self.names)

    @property
    def factors(self) -> np.ndarray:
        """For each column of the design, the attribute that it came from; -1 for a control."""
        return np.pad(self._layout()[1], (0, len(self.controls.names)), constant_values=-1)

    def transform(self, attributes: Any, controls: Any, n_documents: int) -> np.ndarray:
        """The design, (n_documents, n_attributes + n_controls)."""
        design = self.encoding.transform(attributes, n_documents)[:, self._layout()[0]]
        return np.hstack([design, self.controls.transform(controls, n_documents)])


def fit_attributes(
    attributes: pd.DataFrame, controls: pd.DataFrame | None
) -> tuple[Attributes, np.ndarray]:
    """Learn the encoding, and return it with the design.

    Attributes may be collinear with each other, since the lasso still has an answer and the
    standard errors show it. One that is constant, or follows from the controls, is refused.
    """
    n_documents = len(attributes)
    fitted = Attributes(
        fit_controls(attributes, n_documents, role=ROLE, drop_first=False)[0],
        fit_controls(controls, n_documents)[0],
    )
    design = fitted.transform(attributes, controls, n_documents)
    for column, name in enumerate(fitted.names):
        check_independent(design[:, [column]], [name], ROLE)
        if controls is not None:
            beside_controls = np.column_stack([design[:, fitted.free], design[:, column]])
            check_independent(beside_controls, [*fitted.controls.names, name], "column")
    return fitted, design
