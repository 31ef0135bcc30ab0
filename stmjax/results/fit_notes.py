"""What a summary says about the fit of the topics."""

from typing import Any

import pandas as pd

_NOTICEABLE = 1.02  # times the multinomial's variance


def _search_note(search: pd.DataFrame) -> str:
    tried = search["n_components"]
    chosen = tried[search["chosen"]].item()
    note = (
        f"Held-out documents chose {chosen} topics, of numbers from {tried.min()} to {tried.max()}."
    )
    if chosen >= 0.9 * tried.max():
        note += " That is about the most that was tried, so more may fit better."
    return note


def _overdispersion_note(factor: float, n_multiplicative: int) -> str:
    if factor < _NOTICEABLE:
        return "Overdispersion: next to none; words repeat about as often as chance explains."
    times = f"{factor:,.0f}" if factor >= 100 else f"{factor:.3g}"
    note = (
        f"Overdispersion: a typical word's count has {times} times the variance that sampling "
        "explains, so repeats count for less."
    )
    if n_multiplicative:
        note += f" The noise of the {n_multiplicative:,} commonest words is multiplicative."
    return note


def fit_notes(model: Any) -> list[str]:
    """How the number of topics was chosen, how much words repeat, and whether the fit settled."""
    notes = [_search_note(model.search_)] if hasattr(model, "search_") else []
    if model.dispersion_ is not None:
        notes.append(_overdispersion_note(model.overdispersion_, len(model.dispersion_.common)))
    length = f"{model.n_iter_:,} sweeps"
    if model.n_chains_ > 1:
        length += f" in {model.n_chains_} chains"
    if model.mixing_ is not None:
        verdict = "had settled" if model.converged_ else "had not settled"
        notes.append(f"Mixing: R-hat {model.mixing_:.2f}. The results {verdict} after {length}.")
    elif not model.converged_:
        notes.append(f"The topics had not settled after {length}.")
    return notes


def describe_response_topics(model: Any) -> str:
    """What the intervals of such a model are about."""
    found = model.response_topics_
    names = ", ".join(f"{model.topic_names_[row]} ({what})" for row, what in found.meanings.items())
    return (
        f"Response topics: {names}. They were learnt from the responses of {found.shaping.sum():,} "
        f"documents, and all intervals come from the other {found.held_out.sum():,}. Intervals are "
        "for the effect of the estimated proportions of these topics, taken as fixed."
    )
