"""Does the inverse regression find things that are not there?

Permutes congress109's party labels, then simulates overdispersed counts with known loadings.
"""

import warnings

import numpy as np
from inverse_data import parser, print_table, read_counts
from scipy import stats
from sklearn.metrics import roc_auc_score

from stmjax import DataWarning, DistributedMultinomialRegression, MultinomialInverseRegression


def mean_and_error(values, digits=3):
    return f"{np.mean(values):.{digits}f} ± {stats.sem(values):.{digits}f}"


def forward_t(projections, labels):
    """The projection's t statistic in a linear regression that also holds the length."""
    design = np.column_stack([projections, np.ones(len(labels))])
    coef, residual = np.linalg.lstsq(design, labels)[:2]
    variance = residual[0] / (len(labels) - design.shape[1]) * np.linalg.inv(design.T @ design)
    return coef[0] / np.sqrt(variance[0, 0])


def permutation_study(table, labels, n_permutations):
    rng, results = np.random.default_rng(0), []
    for shuffled in [labels, *(rng.permutation(labels) for _ in range(n_permutations))]:
        model = MultinomialInverseRegression(verbose=False)
        projections = model.fit_transform(table, shuffled), model.transform(table)
        aucs = [roc_auc_score(shuffled, z[:, 0]) for z in projections]
        ts = [forward_t(z, shuffled) for z in projections]
        found = len(model.summary().discoveries())
        results.append([*aucs, *ts, np.count_nonzero(model.coef_), found, found == 0])
    names = [
        "AUC, cross-fitted",
        "AUC, in sample",
        "Forward t, cross-fitted",
        "Forward t, in sample",
        "Non-zero loadings",
        "Words at q < 0.05",
        "Share of tables that are empty",
    ]
    return [
        {
            "congress109": name,
            "True parties": f"{column[0]:.3g}",
            f"{n_permutations} permutations": mean_and_error(column[1:]),
            "Their standard deviation": f"{column[1:].std():.2g}",
        }
        for name, column in zip(names, np.array(results, float).T, strict=True)
    ]


DESIGNS = {
    "Two equal classes": lambda rng, n: (rng.random((n, 1)) < 0.5) * 1.0,
    "A class of 5%": lambda rng, n: (np.arange(n)[:, None] < n // 20) * 2.5,
    "One skewed attribute": lambda rng, n: rng.exponential(0.6, (n, 1)),
    "Three attributes, correlated 0.6": lambda rng, n: rng.multivariate_normal(
        np.zeros(3), (0.4 * np.eye(3) + 0.6) / 2, n
    ),
}


def simulate_with_true_nulls(rng, attributes, dispersion):
    """1,000 words whose rates are log-linear, and a last that takes up the rest of each document.

    Without it, words that rise would push every other word's share down, and no null would be true.
    """
    n_documents, n_attributes = attributes.shape
    active = rng.random((1000, n_attributes)) < 0.2
    loadings = active * rng.choice([-1, 1], active.shape) * rng.uniform(0.3, 0.9, active.shape)
    shares = np.exp(attributes @ loadings.T) / (np.arange(1000) + 20) / 400
    shares *= rng.gamma(1 / dispersion, dispersion, shares.shape)
    shares = np.column_stack([shares, np.maximum(1 - shares.sum(axis=1), 0)])
    lengths = np.ceil(rng.lognormal(np.log(40_000), 0.7, n_documents)).astype(int)
    return rng.multinomial(lengths, shares / shares.sum(axis=1, keepdims=True)), loadings


def discovery_study(n_runs):
    rng, rows = np.random.default_rng(1), []
    for name, draw in DESIGNS.items():
        for random_effects in (False, True)[: 1 + (name == "Two equal classes")]:
            results = []
            for _ in range(n_runs // (1 + random_effects)):
                attributes = draw(rng, 1000)
                counts, loadings = simulate_with_true_nulls(rng, attributes, dispersion=2.0)
                model = DistributedMultinomialRegression(
                    random_effects=random_effects, verbose=False
                )
                words = model.fit(attributes, counts).summary().to_frame()
                words = words[words["attribute"] == model.attribute_names_[0]].set_index("word")
                words, truth = words.loc[model.vocabulary_[:-1]], loadings[:, 0]
                found = words["q_value"] < 0.05
                covered = abs(words["debiased"] - truth) < 1.96 * words["std_error"]
                false = (found & (truth == 0)).sum() / max(found.sum(), 1)
                results.append([false, found[truth != 0].mean(), covered[truth != 0].mean()])
            headings = ["False discovery rate", "Power", "Coverage of non-zero loadings"]
            cells = map(mean_and_error, np.transpose(results))
            label = name + ", `random_effects=True`" * random_effects
            rows.append({"Design": label, **dict(zip(headings, cells, strict=True))})
    return rows


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--permutations", type=int, default=200)
    arguments.add_argument("--runs", type=int, default=20)
    options = arguments.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    table, covariates = read_counts(options.data / "congress109")
    republican = (covariates["party"] == "R").to_numpy(float)
    print_table(permutation_study(table, republican, options.permutations))
    print_table(discovery_study(options.runs))


if __name__ == "__main__":
    main()
