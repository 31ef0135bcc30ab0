"""Saving and loading any estimator."""

import os
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stmjax.io.archive import read_archive, write_archive
from stmjax.saving.migrations import migrate
from stmjax.saving.state import decode, encode

FORMAT = "stmjax model"
FORMAT_VERSION = 2
MODEL_FILE = "model.stmjax"


class SaveMixin:
    """Gives an estimator `save`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, with its vocabulary and vectoriser, for `stmjax.load`.

        The file holds arrays and JSON, never pickle, and opens on any device. It replaces an
        earlier file only once it is whole.

        Parameters
        ----------
        path : str or path
            By custom it ends in `.stmjax`.
        """
        check_is_fitted(self)
        arrays: list[np.ndarray] = []
        # The first two belong to this machine, and the draws would be most of the file.
        portable = copy(self)
        for name in {"device", "checkpoint", "draws_"} & vars(self).keys():
            setattr(portable, name, None)
        content = encode(portable, arrays, type(self).__name__)
        write_archive(path, content, arrays, kind=FORMAT, version=FORMAT_VERSION)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` or the command line wrote.

    Parameters
    ----------
    path : str or path
        A saved model, or a folder of results that holds one.

    Returns
    -------
    estimator
        It predicts exactly as the saved one did.

    Raises
    ------
    ValueError
        If the file is cut off, damaged, not a model, or from a newer version of stmjax.
    """
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    content, arrays, version = read_archive(file, kind=FORMAT, version=FORMAT_VERSION)
    try:
        model = decode(migrate(content, version), arrays)
    except (
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{file} is damaged, or from a newer stmjax: {error}.") from error
    if not isinstance(model, SaveMixin):
        raise ValueError(f"{file} is damaged: it holds no model.")
    return model
