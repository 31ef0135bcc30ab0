"""Held-out prediction on the movie reviews, and word neighbours on the BBC articles."""

import time

import numpy as np
import pandas as pd
from inverse_data import parser, print_table
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from stmjax import MultinomialInverseRegression, PoissonEmbedding

SETTINGS = [{}, {"cv": None}, {"gamma": 1.0}, {"shift": "iterated"}, {"random_effects": True}]
PROBES = ["football", "election", "profits", "oscar", "software", "monday", "germany", "injury"]


def predict_ratings(reviews):
    counts = CountVectorizer(min_df=50, max_df=0.25).fit_transform(reviews["text"])
    held_out, ratings = np.arange(len(reviews)) % 5 == 0, reviews["rating"].to_numpy()
    rows = []
    for settings in SETTINGS:
        projection = MultinomialInverseRegression(verbose=False, **settings)
        start = time.perf_counter()
        model = make_pipeline(projection, LinearRegression())
        model.fit(counts[~held_out], ratings[~held_out])
        rows.append(
            {
                "Settings": ", ".join(f"`{k}={v!r}`" for k, v in settings.items()) or "defaults",
                "Seconds, compilation included": f"{time.perf_counter() - start:.1f}",
                "Held-out R2": f"{model.score(counts[held_out], ratings[held_out]):.3f}",
            }
        )
    return rows


def main():
    options = parser(__doc__).parse_args()
    print_table(predict_ratings(pd.read_csv(options.data / "movie_reviews/reviews.csv.gz")))

    texts = pd.read_csv(options.data / "bbc_news/articles.csv.gz")["text"]
    start = time.perf_counter()
    model = PoissonEmbedding(verbose=False).fit(texts)
    seconds = time.perf_counter() - start
    print(f"{len(model.vocabulary_):,} words, {model.n_iter_} steps, {seconds:.1f} s\n")
    print_table([{"Word": w, "Nearest": ", ".join(model.most_similar(w, 6).index)} for w in PROBES])


if __name__ == "__main__":
    main()
