# %% [markdown]
# # Which themes go with a good review?
#
# Section 5.2 of Wu, Zhang and Cai regresses a critic's verdict on the topics of 5,006 film reviews
# (Pang and Lee, 2005). This notebook follows it, and then asks how well topics can predict.
#
# The reviews are downloaded once, unless `STMJAX_DATA` names a folder that holds
# `movie_reviews/reviews.csv.gz`.

# %%
import os
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import stmjax
from stmjax import report

if folder := os.environ.get("STMJAX_DATA"):
    reviews = pd.read_csv(Path(folder, "movie_reviews/reviews.csv.gz"))
else:
    reviews = stmjax.datasets.fetch_movie_reviews()
reviews.head()

# %% [markdown]
# As in the paper, the response is the verdict from 0 (negative) to 2 (positive), and a word must be
# in at least 1% of the reviews and at most a quarter. Every fifth review is held out.

# %%
vectorizer = CountVectorizer(min_df=len(reviews) // 100, max_df=0.25)
counts = stmjax.CountTable(vectorizer.fit_transform(reviews["text"]), vectorizer=vectorizer)
held_out = reviews.index.to_numpy() % 5 == 0
train, test = reviews[~held_out], reviews[held_out]

model = stmjax.SupervisedTopicRegressor(n_components=20)
model.fit(counts[~held_out], train["label3"])
model.summary()

# %% [markdown]
# A coefficient is the change in the verdict as the log of a topic's share rises by one, at the
# expense of the others.
# Drama and documentary go with good verdicts, and the topics of "bad" and "seemed" with poor ones.
# The next two plots are the paper's figures 8 and 7.

# %%
report.plot_coefficients(model)

# %%
ranked = model.debiased_coef_.argsort().tolist()
report.plot_topic_words(model, topics=ranked[:2] + ranked[-2:])

# %% [markdown]
# ## The critics
#
# Four critics wrote all the reviews, each with a vocabulary and a standard of their own. With the
# critic as a control, a coefficient compares reviews by the same person.

# %%
within = stmjax.SupervisedTopicRegressor(n_components=20)
within.fit(counts[~held_out], train["label3"], controls=train[["critic"]])
within.summary()

# %% [markdown]
# Topics that only mark a critic's style now have little left to explain, so look for the ones that
# keep their effect.
#
# ## Prediction
#
# The paper's figure 6 compares prediction errors. Here its recipe stands beside the default, beside
# topics that are learnt with the response, and beside a regression on the words themselves.

# %%
published = stmjax.SupervisedTopicRegressor(n_components=20, method="paper")
tilted = stmjax.SupervisedTopicRegressor(n_components=20, response_topics=True)
for other in (published, tilted):
    other.fit(counts[~held_out], train["label3"])
ridge = make_pipeline(TfidfTransformer(sublinear_tf=True), Ridge())
ridge.fit(counts[~held_out].counts, train["label3"])

models = {"as published": published, "default": model, "response topics": tilted}
scores = {name: fit.score(counts[held_out], test["label3"]) for name, fit in models.items()}
scores["ridge on words"] = ridge.score(counts[held_out].counts, test["label3"])
pd.Series(scores, name="held-out R2").round(2)

# %% [markdown]
# Topics that are found without the response describe genres and critics as much as verdicts. Two
# topics that are learnt with it close most of the gap to the ridge, and can still be read.

# %%
report.plot_topic_words(tilted, topics=list(tilted.response_topics_.meanings))

# %%
tilted.explain(test["text"].iloc[0])
