"""Time DistributedMultinomialRegression beside one glum path a word.

glum fits the same objective on the same 100 penalties, for a sample of words spread evenly over the
frequency ranks. Its time on one core is scaled to all words, so the ratio of CPU time is the one
that compares core for core. Ours includes the standard errors and tests; glum's has none.
"""

import time
import warnings

import numpy as np
from glum import GeneralizedLinearRegressor
from inverse_data import RATINGS, parser, print_table, read_counts, simulate
from threadpoolctl import threadpool_limits

from stmjax import DistributedMultinomialRegression


def seconds(model, attributes, counts):
    """On the clock, and of CPU time over all cores."""
    start = np.array([time.perf_counter(), time.process_time()])
    model.fit(attributes, counts)
    return [time.perf_counter(), time.process_time()] - start


def time_glum(model, attributes, counts, n_sampled):
    """CPU seconds for all words, and the median gap to our loadings at our step."""
    standardised = (attributes - attributes.mean(axis=0)) / attributes.std(axis=0)
    offset, ranked = np.log(counts.sum(axis=1)), np.argsort(counts.sum(axis=0))
    sample = ranked[((np.arange(n_sampled) + 0.5) / n_sampled * len(ranked)).astype(int)]
    times, gaps = [], []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for word in [sample[0], *sample]:  # the first only warms up
            alphas = model.alpha_max_[word] * np.geomspace(1, 0.01, 100)
            peer = GeneralizedLinearRegressor(
                family="poisson", l1_ratio=1, alpha_search=True, alpha=list(alphas)
            )
            column = counts[:, [word]].toarray().ravel()
            start = time.process_time()
            peer.fit(standardised, column, offset=offset)
            times.append(time.process_time() - start)
            ours = model.coef_[word] * attributes.std(axis=0)
            gaps.append(abs(peer.coef_path_[model.step_[word]] - ours).max())
    return np.mean(times[1:]) * len(ranked), np.median(gaps[1:])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sample", type=int, default=10, help="words that glum fits")
    options = arguments.parse_args()
    table, covariates = read_counts(options.data / "we8there")
    rng = np.random.default_rng(0)
    continuous = rng.multivariate_normal(np.zeros(8), 0.7 * np.eye(8) + 0.3, 20_000)
    simulated = simulate(rng, continuous, 5000, 150, size=0.2)[0]
    cases = {
        "we8there, one rating": (covariates[["Overall"]].to_numpy(float), table.counts),
        "we8there, five ratings": (covariates[RATINGS].to_numpy(float), table.counts),
        "20,000 x 5,000, 1 continuous attribute": (continuous[:, :1], simulated),
        "20,000 x 5,000, 8 continuous attributes": (continuous, simulated),
    }
    rows = []
    for name, data in cases.items():
        model = DistributedMultinomialRegression(verbose=False)
        cold, warm = seconds(model, *data), seconds(model, *data)
        baseline, gap = time_glum(model, *data, options.sample)
        rows.append(
            {
                "Fit": name,
                "First, s": f"{cold[0]:.2f}",
                "Warm, s": f"{warm[0]:.2f}",
                "Warm, CPU s": f"{warm[1]:.2f}",
                "glum, CPU s": f"{baseline:.0f}",
                "Ratio on the clock": f"{baseline / warm[0]:.0f}",
                "Ratio of CPU time": f"{baseline / warm[1]:.0f}",
                "Median gap in loadings": f"{gap:.0e}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
