"""Topic regression for numbers and counts."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from stmjax.estimators.supervised import SupervisedTopicModel
from stmjax.inputs.columns import (
    check_alignment,
    match_targets,
    read_exposure,
    read_response,
    read_weights,
)
from stmjax.kernels.regression.families import FAMILIES, POISSON, Family, get_family


class SupervisedTopicRegressor(RegressorMixin, SupervisedTopicModel):
    """Which topics move a numeric response, by how much, and how surely.

    The response's mean is linear (log-linear for counts) in the logarithms of a document's topic
    proportions, with coefficients that sum to zero.

    Parameters
    ----------
    n_components : int, "auto" or list of int, default=10
        The number of topics. With `"auto"` or a list, held-out documents choose it. The response
        has no say, so that the intervals stay valid.
    method : {"posterior", "mle", "paper"}, default="posterior"
        `"posterior"` gives intervals for the effect of the true proportions. `"mle"` is faster, and
        its intervals are for the estimated proportions. `"paper"` reproduces Wu, Zhang and Cai.
    family : {"gaussian", "poisson"} or kernels.Family, default="gaussian"
    alpha : float, optional
        The l1 penalty of the fit that predicts. By default cross-validation chooses it.
    offset : float, optional
        The covariate is `log(proportion + offset)`. Zero means the paper's covariate, which is zero
        for an absent topic. The default is `0.2 / n_components`, or the paper's where the data show
        absent topics and it fits clearly better.
    cv : int, default=5
        The number of folds.
    response_topics : bool, default=False
        Learn the last topics with the response, which predicts far better: a low and a high one for
        each numeric response, or one for each class. They count towards a given `n_components`, and
        are added to one that is chosen. Intervals then come from documents that are kept out of
        that step, and are for the effect of the estimated proportions.
    interval_share : float, optional
        With `response_topics`, the share of the labelled documents (or groups) kept for the
        intervals. By default a fifth, or up to a half to reach 200 documents and 10 groups.
    anchors, vectorizer, tol, max_iter, random_state, verbose, device, checkpoint
        As for `TopicModel`.

    Attributes
    ----------
    coef_, intercept_, control_coef_, alpha_
        The penalised fit, which predicts.
    debiased_coef_, std_errors_, pvalues_ : ndarray of shape (n_components,)
        The fit that intervals are centred on.
    debiased_control_coef_, control_std_errors_, control_pvalues_
        The same for the controls, whose names are `controls_.names`.
    offset_ : float
    decisive_rows_ : dict
        For each response whose fit one row decides, that row's label and value.
    target_names_ : list of str
    regressions_ : list
        For each response, `.lasso` (with the path and the cross-validation curve) and `.intervals`
        (with the covariance and the degrees of freedom).
    response_topics_ : ResponseTopics
        With `response_topics`: `.meanings` maps their rows to words such as "high rating", and the
        masks `.shaping` and `.held_out` say how the training documents were split.
    proportions_ : ndarray of shape (n_documents, n_components)
        `transform` of the training documents.
    components_, prevalence_, vocabulary_, mixing_
        And the rest of `TopicModel`'s.

    With several responses, each result has a leading axis of them.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> share = rng.uniform(0.05, 0.8, 100)
    >>> counts = rng.poisson(50 * np.column_stack([share, share, 1 - share, 1 - share]))
    >>> model = SupervisedTopicRegressor(2, method="mle").fit(counts, 10 * share)
    >>> model.conf_int().shape, model.score(counts, 10 * share) > 0.9
    ((2, 2), True)
    """

    def __init__(
        self,
        n_components: int | str | Sequence[int] = 10,
        *,
        method: str = "posterior",
        family: str | Family = "gaussian",
        alpha: float | None = None,
        offset: float | None = None,
        cv: int = 5,
        response_topics: bool = False,
        interval_share: float | None = None,
        anchors: str = "auto",
        vectorizer: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
        device: str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.family = family
        self.alpha = alpha
        self.offset = offset
        self.cv = cv
        self.response_topics = response_topics
        self.interval_share = interval_share
        self.anchors = anchors
        self.vectorizer = vectorizer
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.device = device
        self.checkpoint = checkpoint

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # scikit-learn's test data are not counts
        return tags

    def fit(
        self,
        documents: Any,
        y: Any,
        controls: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        exposure: Any = None,
    ) -> Self:
        """Find the topics, and regress the response on them.

        Parameters
        ----------
        documents : texts, or counts of shape (n_documents, n_words)
        y : array of shape (n_documents,) or (n_documents, n_targets)
            A document whose response is missing shapes the topics, and not the regression.
        controls : table, optional
            Numeric or categorical columns, outside the penalty and the constraint.
        groups : array of shape (n_documents,), optional
            Documents of one group may have correlated errors. Folds keep groups whole. Rows that
            repeat another's counts and response share its group, even if none are given.
        sample_weight : array of shape (n_documents,), optional
            Sampling weights for the regression; only their ratios matter.
        exposure : array of shape (n_documents,), optional
            For `family="poisson"`: the expected count is proportional to it.
        """
        if exposure is not None and self.family == "gaussian":
            raise ValueError('exposure is for counts: set family="poisson", or leave it out.')
        return self._fit_whole(documents, y, controls, groups, sample_weight, exposure)

    def _read_targets(self, y: Any, usable: np.ndarray) -> tuple[np.ndarray, list[Family]]:
        if not isinstance(self.family, Family) and self.family not in ("gaussian", "poisson"):
            raise ValueError(
                f'family must be "gaussian" or "poisson", not {self.family!r}. For classes, use '
                "SupervisedTopicClassifier."
            )
        family = get_family(self.family)
        response = read_response(y, non_negative=family is POISSON)
        self.target_names_, self.single_target_ = response.names, response.flat
        return np.where(usable[:, None], response.values, np.nan), [family] * len(response.names)

    def _classes(self) -> list[None]:
        return [None] * len(self.target_names_)

    def _means(self, counts: sparse.csr_array, controls: Any, exposure: Any) -> list[np.ndarray]:
        return list(self.predict(counts, controls, exposure).reshape(counts.shape[0], -1).T)

    def predict(self, documents: Any, controls: Any = None, exposure: Any = None) -> np.ndarray:
        """The expected response, of shape (n_documents,) or (n_documents, n_targets).

        `controls` and `exposure` are needed if the fit had them. A document without a known word
        gets the prediction for the average training document.
        """
        predictors = np.column_stack(self._predictors(documents, controls, exposure=exposure))
        if (exposure is not None) != self.uses_exposure_:
            raise ValueError(
                "This model was fitted with exposure, so it needs one; give ones for rates."
                if self.uses_exposure_
                else "This model was fitted without exposure, so it takes none."
            )
        if (exposures := read_exposure(exposure)) is not None:
            predictors += np.log(exposures)[:, None]
        family = FAMILIES.get(self.regressions_[0].family) or get_family(self.family)
        means = np.asarray(family.mean(predictors))  # type: ignore[arg-type]
        return means[:, 0] if self.single_target_ else means

    def score(
        self,
        documents: Any,
        y: Any,
        controls: Any = None,
        sample_weight: Any = None,
        exposure: Any = None,
    ) -> float:
        """R squared on the documents that have a response, averaged over responses."""
        predicted = self.predict(documents, controls, exposure)
        check_alignment(documents, len(predicted), y=y, sample_weight=sample_weight)
        response, weights = read_response(y), read_weights(sample_weight)
        observed = response.values[:, match_targets(self.target_names_, response.names)]
        scores = []
        for truth, guess in zip(observed.T, predicted.reshape(observed.shape).T, strict=True):
            known = ~np.isnan(truth)
            known_weights = None if weights is None else weights[known]
            scores.append(r2_score(truth[known], guess[known], sample_weight=known_weights))
        return float(np.mean(scores))
