"""Saving and loading any estimator."""

import os
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stmjax.inputs.command_options import CommandOptions
from stmjax.io.archive import read_archive, write_archive
from stmjax.saving.migrations import migrate
from stmjax.saving.state import decode, encode

FORMAT = "stmjax model"
FORMAT_VERSION = 2
MODEL_FILE = "model.stmjax"


class SaveMixin:
    """Gives an estimator `save`, and a place for the options that the command line reuses."""

    def remember_options(self, options: CommandOptions) -> Self:
        """Keep the options of the command that fitted this model, to be saved with it."""
        self._command_options = options
        return self

    def remembered_options(self) -> CommandOptions:
        """What `remember_options` was given; the defaults for a model that no command fitted."""
        return getattr(self, "_command_options", CommandOptions())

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
