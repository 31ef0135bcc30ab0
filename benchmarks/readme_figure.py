"""Draw the README's figure: the topics that go with the ratings of 5,006 film reviews.

python benchmarks/readme_figure.py [--data ../shared/data] [--model results]

The reviews are Pang and Lee's (2005). They are downloaded if the data folder lacks them.
"""

import argparse
from pathlib import Path

import pandas as pd

import stmjax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=Path("../shared/data"))
parser.add_argument("--model", type=Path, help="an earlier fit of these reviews, to draw instead")
options = parser.parse_args()

if options.model:
    model = stmjax.load(options.model)
else:
    file = options.data / "movie_reviews" / "reviews.csv.gz"
    reviews = pd.read_csv(file) if file.exists() else stmjax.datasets.fetch_movie_reviews()
    model = stmjax.SupervisedTopicRegressor(20).fit(reviews["text"], reviews["rating"])

ax = stmjax.report.plot_coefficients(model, n_words=5)
ax.figure.set_size_inches(7, 4.8)
ax.set_title("Which topics go with a film's rating?", fontsize="medium")
target = Path(__file__).parents[1] / "docs" / "figures" / "coefficients.png"
target.parent.mkdir(exist_ok=True)
ax.figure.savefig(target, dpi=110, metadata={"Software": None})
