"""How often 95% intervals exclude zero when real reviews get responses that are pure noise."""

import numpy as np
import pandas as pd
from inverse_data import parser
from regression_coverage import publish
from sklearn.feature_extraction.text import CountVectorizer

from stmjax import TopicModel, fit_intervals

N_TOPICS = 20


def study(draws, n_responses, family, name, groups, effect, clustered=True):
    rng = np.random.default_rng(2024)
    noise = rng.normal(size=(draws.shape[1], n_responses))
    if groups is not None:
        noise += effect * rng.normal(size=(groups.max() + 1, n_responses))[groups]
    y = noise > 0 if family == "binomial" else noise
    fits = fit_intervals(draws, y, family=family, groups=groups if clustered else None)
    shares = np.mean([fit.pvalues < 0.05 for fit in fits], axis=1)
    return {
        "Response": family,
        "Groups": name,
        "Group effect": effect,
        "`groups=`": "given" if clustered and groups is not None else "no",
        "Exclude zero": f"{shares.mean():.1%} ± {shares.std() / n_responses**0.5:.1%}",
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--responses", type=int, default=100)
    options = arguments.parse_args()
    reviews = pd.read_csv(options.data / "movie_reviews" / "reviews.csv.gz")
    counts = CountVectorizer(min_df=50, max_df=0.25).fit_transform(reviews["text"])
    proportions = TopicModel(N_TOPICS).fit(counts).draws_
    draws = np.log(proportions + 0.2 / N_TOPICS)

    critics, by_theme = pd.factorize(reviews["critic"])[0], proportions.mean(0).argmax(1)
    runs = np.arange(len(reviews)) // 25
    cases = [
        ("gaussian", "none", None, 0),
        ("binomial", "none", None, 0),
        ("gaussian", "4 critics", critics, 0.3, False),
        ("gaussian", "4 critics", critics, 0),
        ("gaussian", "4 critics", critics, 0.3),
        ("gaussian", "4 critics", critics, 1),
        ("binomial", "4 critics", critics, 0.3),
        ("gaussian", "20, by largest topic", by_theme, 0.3),
        ("gaussian", "201 runs of 25 reviews", runs, 0.3),
    ]
    rows = []
    for case in cases:
        rows.append(study(draws, options.responses, *case))
        publish("noise", rows)
