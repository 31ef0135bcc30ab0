"""What a summary says about the fit of the topics."""

from typing import Any


def fit_notes(model: Any) -> list[str]:
    """How the number of topics was chosen, and whether the fit settled."""
    mixing = "" if model.mixing_ is None else f"Mixing: R-hat {model.mixing_:.2f}. "
    notes = []
    if hasattr(model, "search_"):
        tried = model.search_["n_components"]
        chosen = tried[model.search_["chosen"]].item()
        notes.append(
            f"Held-out documents chose {chosen} topics, of numbers "
            f"from {tried.min()} to {tried.max()}."
            + " That is about the most that was tried, so more may fit better."
            * bool(chosen >= 0.9 * tried.max())
        )
    if not model.converged_:
        return [*notes, f"{mixing}The topics had not settled after {model.n_iter_:,} sweeps."]
    return notes + [f"{mixing}The chain had settled after {model.n_iter_:,} sweeps."] * bool(mixing)
