"""Simulated film reviews in readable words, whose true coefficients are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from stmjax.kernels.topics.covariates import default_offset

# Each theme's effect on the rating, and its words from the commonest down.
_THEMES = {
    "praise": (
        0.8,
        "wonderful moving brilliant beautiful masterpiece gripping superb charming memorable "
        "delightful stunning witty heartfelt inventive powerful graceful tender dazzling fresh "
        "absorbing triumph luminous joyful elegant rewarding flawless haunting generous vivid bold",
    ),
    "acting": (
        0.3,
        "performance cast actress actor role portrayal chemistry supporting lead ensemble accent "
        "character presence casting veteran newcomer monologue nuance debut stage charisma "
        "gesture cameo delivery understudy audition range costar expression rehearsal",
    ),
    "music": (
        0.0,
        "music score songs soundtrack band singer melody piano jazz dance orchestra concert "
        "rhythm guitar composer chorus ballad lyrics opera drums violin tune album harmony "
        "trumpet waltz choir tempo duet encore",
    ),
    "crime": (
        0.0,
        "detective murder police heist gang suspect prison witness robbery killer clue trial "
        "alibi lawyer smuggler ransom evidence jury fugitive sheriff motive getaway informant "
        "vault hostage verdict stakeout forgery arrest bribe",
    ),
    "sequels": (
        -0.3,
        "sequel franchise remake studio budget explosions superhero reboot trailer blockbuster "
        "effects merchandise installment prequel formula spinoff marketing robots stunts "
        "summer digital cape toys brand universe trilogy monsters comic spectacle popcorn",
    ),
    "boredom": (
        -0.8,
        "dull boring tedious mess predictable clumsy lifeless bland overlong pointless stale "
        "wooden tiresome flat muddled forgettable shallow dreary sluggish awful lazy hollow "
        "plodding limp waste aimless trite yawn dismal sloppy",
    ),
}
_SHARED = "film movie story director scene ending audience hour screen script minutes camera"
_GLUE = "the a and of with is but this its very"


@dataclass(frozen=True)
class DemoReviews:
    """Simulated reviews, and the truth behind them.

    Attributes
    ----------
    table : DataFrame
        With `id`, `rating` and `text`.
    themes : list of str
    coef : array of shape (n_themes,)
        The rating's true coefficients on `log(proportions + 0.2 / n_themes)`. They sum to zero.
    topics : DataFrame of themes x words
    proportions : array of shape (n_documents, n_themes)
    """

    table: pd.DataFrame
    themes: list[str]
    coef: np.ndarray
    topics: pd.DataFrame
    proportions: np.ndarray

    def match(self, components: np.ndarray, vocabulary: Sequence[str]) -> np.ndarray:
        """For each fitted topic, the position of the theme that it found."""
        truth = self.topics.reindex(columns=vocabulary, fill_value=0).to_numpy()
        return linear_sum_assignment(np.sqrt(components) @ np.sqrt(truth).T, maximize=True)[1]


def make_demo_reviews(
    n_documents: int = 1000, *, random_state: int | np.random.Generator | None = 0
) -> DemoReviews:
    """Simulate reviews that mix six themes, with ratings that depend on the mix.

    Examples
    --------
    >>> demo = make_demo_reviews(100)
    >>> demo.table.columns.tolist(), demo.themes[0], float(demo.coef[0])
    (['id', 'rating', 'text'], 'praise', 0.8)
    """
    rng = np.random.default_rng(random_state)
    n_themes = len(_THEMES)
    rows = []
    for _, own in _THEMES.values():
        weights: dict[str, float] = {}
        for words, share in ((own, 0.55), (_SHARED, 0.2), (_GLUE, 0.25)):
            zipf = 1 / (np.arange(len(words.split())) + 4)
            weights |= dict(zip(words.split(), share * zipf / zipf.sum(), strict=True))
        rows.append(weights)
    topics = pd.DataFrame(rows, index=list(_THEMES)).fillna(0)

    proportions = rng.dirichlet(np.full(n_themes, 0.6), n_documents)
    coef = np.array([effect for effect, _ in _THEMES.values()])
    rating = (
        5.5
        + np.log(proportions + default_offset(n_themes)) @ coef
        + rng.normal(0, 0.7, n_documents)
    )
    counts = rng.multinomial(rng.integers(60, 160, n_documents), proportions @ topics.to_numpy())
    vocabulary = topics.columns.to_numpy()
    texts = [" ".join(rng.permutation(np.repeat(vocabulary, row))) for row in counts]
    table = pd.DataFrame(
        {"id": range(1, n_documents + 1), "rating": rating.round(2), "text": texts}
    )
    return DemoReviews(table, list(_THEMES), coef, topics, proportions)
