"""How far each word goes with a response: ridge regression on sublinear tf-idf."""

from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from stmjax.pipeline.regression import Sample
from stmjax.runtime.parallel import parallel_map

_PENALTIES = 32 * 0.5 ** np.arange(12)

# The other topics' covariates enter with this weight, so that words need not repeat what they say.
_TOPIC_WEIGHT = 0.1


def linear_target(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Outputs and weights for least squares. Counts become rates, weighted by their exposure."""
    exposure = np.exp(sample.log_exposure - sample.log_exposure.mean())
    weights = sample.weights * exposure
    return sample.outputs / exposure[:, None], weights / weights.mean()


def word_features(
    counts: sparse.csr_array, proportions: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Sublinear tf-idf in rows of length one, then the topics' covariates; and the idf."""
    in_use = np.bincount(counts.indices, minlength=counts.shape[1])
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + in_use))
    features = counts.astype(float)
    damped = np.minimum(features.data, 1) + np.log(np.maximum(features.data, 1))
    features.data = damped * idf[features.indices]
    features.data /= np.repeat(np.sqrt((features**2).sum(1)), np.diff(features.indptr))
    logs = _TOPIC_WEIGHT * np.log(proportions + 1 / proportions.shape[1])
    return sparse.hstack([features, logs - logs.mean(1, keepdims=True)], format="csr"), idf


def unexplained(sample: Sample, columns: np.ndarray) -> float:
    """The share of the response's variance that least squares on these columns leaves."""
    target, weights = linear_target(sample)
    root = np.sqrt(weights)[:, None]

    def left(*parts: np.ndarray) -> float:
        design = root * np.column_stack([*parts, sample.free, np.ones(len(target))])
        return float(
            ((root * target - design @ np.linalg.lstsq(design, root * target)[0]) ** 2).sum()
        )

    return left(columns) / max(left(), np.finfo(float).tiny)


def _ridge(
    features: sparse.csr_array, sample: Sample, penalty: float, used: np.ndarray
) -> np.ndarray:
    """Coefficients of shape (outputs, features) from the `used` rows; the controls are free."""
    target, weights = linear_target(sample)
    root = np.sqrt(weights * used)
    basis = linalg.orth(root[:, None] * np.column_stack([sample.free, np.ones(len(root))]))

    def without_controls(values: np.ndarray) -> np.ndarray:
        return values - basis @ (basis.T @ values)

    design = LinearOperator(
        features.shape,
        matvec=lambda coef: without_controls(root * (features @ coef)),
        rmatvec=lambda residual: (root * without_controls(residual)) @ features,
        dtype=float,
    )
    solve = partial(lsqr, design, damp=penalty**0.5, atol=1e-4, btol=1e-4)
    return np.array([solve(without_controls(root * output))[0] for output in target.T])


def score_words(
    features: sparse.csr_array, sample: Sample, folds: np.ndarray, n_folds: int
) -> np.ndarray:
    """Coefficients without each fold and then with all: (n_folds + 1, outputs, features).

    `features` and `folds` have a row for each of the sample's. The penalty falls while held-out
    predictions improve; their scale is of no account, as the regression on topics sets it again.
    """
    best, least = np.zeros(0), np.inf
    for penalty in _PENALTIES:
        fits = parallel_map(
            partial(_ridge, features, sample, penalty), folds != np.arange(n_folds + 1)[:, None]
        )
        predicted = np.zeros(sample.outputs.shape)
        for fold, coef in enumerate(fits[:-1]):
            if (rows := folds == fold).any():
                values = features[rows] @ coef.T
                predicted[rows] = values - (features.T @ (~rows / len(rows))) @ coef.T
        if (error := unexplained(sample, predicted)) >= least:
            break
        best, least = np.array(fits), error
    return best
