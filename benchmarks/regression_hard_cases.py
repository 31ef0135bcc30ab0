"""Classes near separation or on short documents; and noise that is extreme or repeated."""

import argparse
from functools import cache

import numpy as np
from regression_coverage import publish
from scipy import optimize, special

from stmjax import SupervisedTopicClassifier, SupervisedTopicRegressor, TopicModel, fit_intervals
from stmjax.datasets import make_corpus

K = 6
OFFSET = 0.2 / K
EFFECTS = np.array([0.8, 0.6, -0.2, -1.2, 0, 0])
# Name: documents, tokens, what the effects are multiplied by, and classes.
CLASS_DESIGNS = {
    "Ordinary": (1000, 200, 1, 2),
    "Near separation": (1000, 200, 10, 2),
    "Near separation, three classes": (1000, 200, 6, 3),
    "8 tokens": (2000, 8, 1, 2),
    "8 tokens, three classes": (2000, 8, 1, 3),
    "8 tokens, near separation": (2000, 8, 10, 2),
    "8 tokens, few documents": (400, 8, 2, 2),
}


@cache
def fitted_corpus(n_documents, n_tokens, seed):
    """The true proportions, and draws of the covariates in the true topics' order."""
    corpus = make_corpus(n_documents, 300, K, n_tokens=n_tokens, random_state=seed)
    model = TopicModel(K, random_state=seed, verbose=False).fit(corpus.counts)
    overlap = np.sqrt(corpus.topics) @ np.sqrt(model.components_).T
    order = optimize.linear_sum_assignment(-overlap)[1]
    return corpus.proportions, np.log(model.draws_[..., order] + OFFSET)


def study_classes(name, seeds, n_responses):
    n_documents, n_tokens, scale, n_classes = CLASS_DESIGNS[name]
    coef = scale * np.outer([0, 1] if n_classes == 2 else [1, 0, -1], EFFECTS)
    reported, by_corpus = slice(1 if n_classes == 2 else 0, None), []
    for seed in seeds:
        proportions, draws = fitted_corpus(n_documents, n_tokens, seed)
        centre, rng = np.log(proportions + OFFSET).mean(0), np.random.default_rng([seed, 1])

        def predictors(shares, centre=centre):
            return (np.log(shares / shares.sum(-1, keepdims=True) + OFFSET) - centre) @ coef.T

        eta, doubled = predictors(proportions), predictors(proportions * (1 + np.eye(K))[:, None])
        truth = (special.softmax(doubled, -1) - special.softmax(eta, -1)).mean(1).T[reported]
        y = (eta + rng.gumbel(size=(n_responses, *eta.shape))).argmax(-1).T
        found = []
        for fit in fit_intervals(draws, y, family="binomial" if n_classes == 2 else "multinomial"):
            effects, ends = fit.probability_effects(2), fit.conf_int()
            lower, upper = np.moveaxis(effects.conf_int(), -1, 0)
            true_coef = coef[1] if n_classes == 2 else coef - fit.baseline @ coef
            strongest = abs(truth) >= abs(truth).max()
            found.append(
                [
                    ((lower <= truth) & (truth <= upper)).mean(),
                    ((ends[..., 0] <= true_coef) & (true_coef <= ends[..., 1])).mean(),
                    (fit.pvalues[..., EFFECTS == 0] < 0.05).mean(),
                    (effects.pvalues[..., EFFECTS == 0] < 0.05).mean(),
                    (np.atleast_2d(fit.pvalues)[strongest] < 0.05).mean(),
                    np.isinf(ends).any(),
                ]
            )
        by_corpus.append(np.mean(found, 0))
    means, errors = np.mean(by_corpus, 0), np.std(by_corpus, 0, ddof=1) / len(seeds) ** 0.5
    headings = [
        "Probability covered",
        "Log odds covered",
        "Null flagged",
        "Null flagged on probability",
        "Strongest found",
        "Log odds open-ended",
    ]
    cells = [f"{mean:.1%} ± {error:.1%}" for mean, error in zip(means, errors, strict=True)]
    cells[4:] = [f"{mean:.0%}" for mean in means[4:]]
    return {"Design": name, "n": n_documents} | dict(zip(headings, cells, strict=True))


def noise(kind, rng, x, n_responses):
    """Counts that have nothing to do with the covariates `x`."""
    shape = len(x), n_responses
    if kind == "Lognormal, deviation 2.5":
        return np.floor(rng.lognormal(1, 2.5, shape))
    y = rng.poisson(5, shape).astype(float)
    if kind != "Poisson":
        leverage = (np.linalg.svd(x - x.mean(0), full_matrices=False)[0] ** 2).sum(1)
        rows = leverage.argmax() if "influential" in kind else rng.integers(len(x), size=shape[1])
        y[rows, np.arange(n_responses)] = 1e9 if "1e9" in kind else 1e4
    return y


def any_finding(fits):
    """Holm's adjustment finds something exactly when the least p-value passes Bonferroni's."""
    return f"{np.mean([K * fit.pvalues.min() < 0.05 for fit in fits]):.1%}"


def study_extremes(kind, seeds, n_responses):
    fits = {"poisson": [], "gaussian": []}
    for seed in seeds:
        draws = fitted_corpus(300, 100, seed)[1]
        y = noise(kind, np.random.default_rng([seed, 2]), draws.mean(0), n_responses)
        for family, found in fits.items():
            found += fit_intervals(draws, y, family=family)
    named = np.mean([fit.decisive_row is not None for fit in fits["poisson"]])
    findings = {f"Any finding, {family}": any_finding(found) for family, found in fits.items()}
    return {"Noise": kind, **findings, "A row is named, poisson": f"{named:.0%}"}


def study_repeats(family, n_tokens, seeds, n_responses):
    grouped, ignored = [], []
    for seed in seeds:
        corpus = make_corpus(75, 300, K, n_tokens=n_tokens, random_state=seed)
        rng, shape = np.random.default_rng([seed, 3]), (75, n_responses)
        values = {"gaussian": rng.normal(size=shape), "poisson": rng.poisson(5, shape)}
        y = np.repeat(values.get(family, rng.integers(2, size=shape)), 4, axis=0).astype(float)
        settings = {"offset": OFFSET, "alpha": 1.0, "random_state": seed, "verbose": False}
        if family == "binomial":
            model = SupervisedTopicClassifier(K, **settings)
        else:
            model = SupervisedTopicRegressor(K, family=family, **settings)
        model.fit(corpus.counts[np.repeat(np.arange(75), 4)], y)
        grouped += [regression.intervals for regression in model.regressions_]
        ignored += fit_intervals(np.log(model.draws_ + OFFSET), y, family=family)
    findings = {
        "Any finding": any_finding(grouped),
        "If taken as independent": any_finding(ignored),
    }
    return {"Family": family, "Tokens": n_tokens, **findings}


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("tables", nargs="*", default=["classes", "extremes", "repeats"])
    arguments.add_argument("--first-seed", type=int, default=1000)
    options = arguments.parse_args()
    seeds = range(options.first_seed, options.first_seed + 10)
    if "classes" in options.tables:
        publish("hard-classes", [study_classes(name, seeds, 10) for name in CLASS_DESIGNS])
    if "extremes" in options.tables:
        kinds = ["Poisson", "Lognormal, deviation 2.5"] + [
            f"One value of {value}{where}"
            for value in ("10,000", "1e9")
            for where in ("", ", in the most influential row")
        ]
        publish("extremes", [study_extremes(kind, seeds, 40) for kind in kinds])
    if "repeats" in options.tables:
        cases = [("gaussian", 100), ("poisson", 100), ("binomial", 100), ("gaussian", 8)]
        publish("repeats", [study_repeats(*case, seeds, 40) for case in cases])
