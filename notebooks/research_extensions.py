# %% [markdown]
# # Building on the kernels
#
# The steps from topics to intervals are pure JAX functions with derivatives. This notebook uses
# them on about 5,000 film reviews (Pang and Lee, 2005).
#
# The reviews are downloaded once, unless `STMJAX_DATA` names a folder that holds
# `movie_reviews/reviews.csv.gz`.

# %%
import os
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer

import stmjax
from stmjax import kernels

if folder := os.environ.get("STMJAX_DATA"):
    reviews = pd.read_csv(Path(folder, "movie_reviews/reviews.csv.gz"))
else:
    reviews = stmjax.datasets.fetch_movie_reviews()
reviews = reviews.drop_duplicates("text").sample(frac=1, random_state=0)

vectorizer = CountVectorizer(min_df=0.01, max_df=0.25)
counts = vectorizer.fit_transform(reviews["text"])
words, y = vectorizer.get_feature_names_out(), reviews["rating"].to_numpy()
corpus = stmjax.pack_corpus(counts).by_document
mle = stmjax.SupervisedTopicRegressor(10, method="mle", offset=0.02).fit(counts, y)
topics, smoothing = mle.components_, np.maximum(10 * mle.prevalence_, 0.05).astype(np.float32)
part = np.arange(len(y)) % 5
train, validation, test = part < 3, part == 3, part == 4


def covariates(topics, counts=corpus):
    proportions, _ = kernels.fit_proportions(counts, topics, smoothing=smoothing)
    return kernels.log_covariates(proportions, offset=0.02)


def unexplained(params, x, rows):
    return jnp.mean((y[rows] - params.predictor(x[rows])) ** 2) / y[rows].var()


def top_words(topic):
    return " ".join(words[np.argsort(-np.asarray(topic))[:8]])


x = jax.jit(covariates)(topics)

# %% [markdown]
# ## The estimators' intervals, from the kernels alone
#
# `estimate_coefficients` takes the covariates of a fit's topics, or those of its posterior draws.
# The estimators regress in float64, so the comparison does too.

# %%
default = stmjax.SupervisedTopicRegressor(10, offset=0.02, random_state=0).fit(counts, y)
estimate = jax.jit(kernels.estimate_coefficients, static_argnames="family")

differences = {}
with jax.enable_x64():
    from_topics = jax.jit(covariates)(topics.astype(float))
    from_draws = kernels.log_covariates(default.draws_.astype(float), offset=0.02)
    for name, model, given in (("mle", mle, from_topics), ("default", default, from_draws)):
        found, _ = estimate(given, y)
        differences[name] = {
            "coefficients": abs(found.coef - model.debiased_coef_).max(),
            "standard errors": abs(found.std_errors - model.std_errors_).max(),
            "degrees of freedom": abs(found.df - model.regressions_[0].intervals.df).max(),
        }
differences = pd.DataFrame(differences).astype(float)
print(differences)

# %% [markdown]
# An interval's end has a derivative in the topics, and in the draws. The t quantile is held fixed.

# %%
quantile = float(stats.t.ppf(0.975, found.df[0]))


def upper_end(x):
    return kernels.estimate_coefficients(x, y)[0].interval(quantile)[0, 1]


by_topic = jax.jit(jax.grad(lambda topics: upper_end(covariates(topics))))(topics)
by_draw = jax.jit(jax.grad(lambda w: upper_end(kernels.log_covariates(w, 0.02))))(default.draws_)
print("The words that most raise the end, per unit of log probability in topic 0:")
print(top_words(topics[0] * by_topic[0]))
print("The reviews whose draws move it most:", np.argsort(-abs(by_draw).sum((0, 2)))[:5])

# %% [markdown]
# `vmap` fits many responses at once. These are shuffled ratings, so about one interval in twenty
# should exclude zero.

# %%
shuffled = np.random.default_rng(0).permuted(np.tile(y, (100, 1)), axis=1)
nulls, _ = jax.jit(jax.vmap(kernels.estimate_coefficients, (None, 0)))(x, shuffled)
false_findings = np.mean(abs(nulls.coef) > stats.t.ppf(0.975, nulls.df) * nulls.std_errors)
print(f"{false_findings:.1%} of the intervals exclude zero.")

# %% [markdown]
# ## The penalty, tuned by gradient
#
# The held-out error is a function of the penalty, through the lasso's solution. With only 60
# labelled reviews the penalty matters.


# %%
@jax.jit
@jax.value_and_grad
def held_out_error(log_alpha):
    params, _ = kernels.fit_glm(x[train][:60], y[train][:60], alpha=jnp.exp(log_alpha))
    return unexplained(params, x, validation)


log_alpha, steps = np.log(0.03), []
for _ in range(30):
    error, slope = map(float, held_out_error(log_alpha))
    steps.append((np.exp(log_alpha), error))
    log_alpha -= 3 * slope

grid = np.geomspace(1e-4, 0.1, 40)
_, axes = plt.subplots()
axes.semilogx(grid, [held_out_error(value)[0] for value in np.log(grid)], label="a grid")
axes.semilogx(*zip(*steps, strict=True), "o", label="gradient steps")
axes.set(xlabel="Penalty", ylabel="Held-out error, as a share of the variance")
axes.legend()
steps[0], steps[-1]

# %% [markdown]
# Each step costs one fit and one small linear solve. A grid is as cheap for one penalty, but not
# for many settings at once.
#
# ## Which words move a coefficient?
#
# Give every word a weight that scales its counts. One reverse pass then gives a debiased
# coefficient's derivative in all the weights, through each review's proportions, the lasso and the
# debiasing step. To first order, leaving a word out changes the coefficient by minus that.


# %%
@jax.jit
@jax.value_and_grad
def lowest_coefficient(weights):
    x = covariates(topics, replace(corpus, counts=corpus.counts * weights[corpus.columns]))
    params, _ = kernels.fit_glm(x, y, alpha=1e-3)
    return kernels.debias(params, x, y).params.coef.min()


coef, slopes = lowest_coefficient(np.ones(len(words)))
change = pd.DataFrame({"predicted": -slopes}, words).sort_values("predicted")
change = change.iloc[[0, 1, 2, -3, -2, -1]]
change["refitted"] = [
    float(lowest_coefficient(1.0 * (words != word))[0] - coef) for word in change.index
]
print(f"The lowest coefficient is {coef:.4f}. Its change without each of these words:")
change.round(6)

# %% [markdown]
# The second column refits without each word. Losing a frequent word is no small change, so the two
# can differ widely: the derivative only says which words to try.
#
# ## A new family
#
# A family is its loss: scores and information come from differentiating it. This one is an
# expectile regression (Newey and Powell, 1987), for what goes with the lowest ratings.


# %%
def lower_tail(predictor, y):
    return jnp.where(y < predictor, 0.9, 0.1) * (y - predictor) ** 2


expectile = kernels.Family("expectile", loss=lower_tail, mean=lambda predictor: predictor)
columns = {}
for name, family in (("mean", "gaussian"), ("lower tail", expectile)):
    fit, _ = jax.jit(kernels.debias_fully, static_argnames="family")(x, y, family=family)
    columns |= {name: fit.params.coef, f"{name}, s.e.": fit.std_errors.coef}
pd.DataFrame(columns, map(top_words, topics)).astype(float).round(3)

# %% [markdown]
# ## Topics refined end to end
#
# `tune_topics` moves the topics to lower any loss, with any optax optimiser. Topics have thousands
# of parameters, so other reviews say when to stop.


# %%
def error_on(rows):
    def error(topics):
        x = covariates(topics)
        params, _ = kernels.fit_glm(x[train], y[train], alpha=1e-4)
        return unexplained(params, x, rows)

    return error


tuned, info = kernels.tune_topics(
    error_on(train), topics, optax.adam(0.05), validation=error_on(validation), max_iter=40
)
test_error = jax.jit(error_on(test))
print(f"Test R2 {1 - test_error(topics):.2f} before, {1 - test_error(tuned.topics):.2f} after")
pd.DataFrame({"before": map(top_words, topics), "after": map(top_words, tuned.topics)})

# %% [markdown]
# The gain depends on how many labelled reviews there are. For prediction alone,
# `response_topics=True` is quicker and needs no tuning.
#
# ## A regression on taxa, without topics
#
# The regression needs only the logarithms of a composition's parts. Here those are the gut genera
# of 975 people, with and without Crohn's disease. The coefficients sum to zero, so a sample's
# total number of reads cancels. This cell needs `crohn_genera/counts.csv` in `STMJAX_DATA`.

# %%
if (table := Path(folder or "data", "crohn_genera/counts.csv")).exists():
    reads = pd.read_csv(table)
    is_ill = reads.pop("disease").eq("CD").to_numpy(float)
    found, info = estimate(np.log(reads.to_numpy() + 0.5), is_ill, family="binomial")
    lower, upper = found.interval(stats.t.ppf(0.975, found.df)).T
    taxa = pd.DataFrame({"log odds": found.coef, "lower": lower, "upper": upper}, reads.columns)
    print(f"Converged: {info.converged}. The 95% intervals that exclude zero:")
    print(taxa.query("lower > 0 or upper < 0").sort_values("log odds").round(3))
