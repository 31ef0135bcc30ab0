"""The responses of a fit, and the family that suits them."""

import numpy as np
import pandas as pd
from scipy import stats

from stmjax.cli.console import say
from stmjax.cli.options import Source
from stmjax.cli.sources import is_categorical
from stmjax.io import Dataset

FOR_CLASSES = ("binomial", "multinomial")
_VERY_SKEWED = 2  # the skewness of an exponential distribution


def _read_response(data: Dataset, source: Source, name: str, family: str | None) -> pd.Series:
    if family is not None and family not in FOR_CLASSES:
        column = data.table.numbers(name)
    elif is_categorical(source, name):
        column = data.table.labels(name, literal=True)
    elif family is not None:
        column = data.table.labels(name)
    else:
        column = data.table.values(name)
    if column.dtype.kind == "M":
        raise ValueError(f"The response {name!r} holds dates. Give it as a number, such as a year.")
    if column.nunique() < 2:
        found = f"always {column.dropna().iloc[0]}" if column.count() else "missing in every row"
        raise ValueError(f"The response {name!r} is {found}, so there is nothing to explain.")
    return column


def pick_family(column: pd.Series, has_exposure: bool = False) -> str:
    """The family that a column's values call for.

    Examples
    --------
    >>> columns = [1, 3, 5, 4], [0, 1, 1], [0, 0, 1, 2, 0, 31], ["a", "b", "c"]
    >>> [pick_family(pd.Series(column)) for column in columns]
    ['gaussian', 'binomial', 'poisson', 'multinomial']
    """
    values = column.dropna()
    if values.dtype.kind not in "fi":
        return FOR_CLASSES[values.nunique() > 2]
    if has_exposure:
        return "poisson"
    if values.nunique() == 2:
        return "binomial"
    # Whole numbers are more often a scale than a count; counts pile up near zero.
    whole = (values == np.rint(values)).all()
    is_count = whole and values.min() == 0 and values.max() > 10 and stats.skew(values) > 1
    return "poisson" if is_count else "gaussian"


def _suggest_poisson(column: pd.Series) -> None:
    """Whole numbers with a long tail may be counts, although they do not start at zero."""
    values = column.dropna()
    if (
        (values == np.rint(values)).all()
        and values.min() >= 0
        and stats.skew(values) > _VERY_SKEWED
    ):
        say(
            f"{column.name} is very skewed (median {values.median():g}, largest {values.max():g}), "
            "so a few values weigh most in a gaussian fit. If it is a count, --family poisson "
            "would give effects as ratios of the expected count in place of differences, and "
            "would never predict below zero."
        )


def _describe(column: pd.Series, family: str) -> str:
    if family in FOR_CLASSES:
        classes = sorted(column.dropna().unique())
        listed = ", ".join(str(label)[:30] for label in classes[:6])
        if len(classes) > 6:
            listed += ", ..."
        return f"{len(classes):,} classes ({listed})"
    kind = "counts" if family == "poisson" else "numbers"
    return f"{kind} from {column.min():g} to {column.max():g}"


def read_responses(
    data: Dataset, source: Source, names: list[str], family: str | None, has_exposure: bool
) -> tuple[pd.DataFrame, str]:
    """The responses and their family, which is printed. Two classes and more count as one kind."""
    columns = [_read_response(data, source, name, family) for name in dict.fromkeys(names)]
    picked = {family or pick_family(column, has_exposure) for column in columns}
    if not picked <= set(FOR_CLASSES) and len(picked) > 1:
        if any(column.dtype.kind != "f" for column in columns):
            raise ValueError(
                "Some responses are numbers and some are classes. Fit them separately."
            )
        picked = {"gaussian"}
    shared = min(picked)
    if has_exposure and shared != "poisson":
        raise ValueError(f"--exposure is for a count response, and this one is {shared}.")

    arrays = {}
    for column in columns:
        own = shared
        if shared in FOR_CLASSES:
            own = FOR_CLASSES[column.nunique() > 2]
            if family == "binomial" and own != family:
                raise ValueError(
                    f"{column.name!r} has {_describe(column, own)}; binomial needs two."
                )
            if column.dtype.kind == "f":  # whole numbers keep their order as classes
                whole = (column.dropna() % 1 == 0).all()
                column = column.astype("Int64") if whole else data.table.labels(str(column.name))
        how = "as asked" if family else "--family changes that"
        say(f"{column.name}: {_describe(column, own)}, so the family is {own} ({how}).")
        if own == "gaussian" and not family:
            _suggest_poisson(column)
        if n_missing := column.isna().sum():
            say(f"{n_missing:,} documents have no {column.name}: they shape the topics only.")
        arrays[column.name] = column.array
    return pd.DataFrame(arrays, columns[0].index), shared
