"""Reading fitted coefficients: contrasts, adjusted p-values, sentences and single predictions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from stmjax.estimators.reading import Topic
from stmjax.kernels.topics.covariates import log_covariates
from stmjax.pipeline.regression import Intervals
from stmjax.pipeline.regression.contrasts import adjust_topics, combine
from stmjax.results.explanation import explain
from stmjax.results.summary import (
    PROBABILITY_COLUMNS,
    Summary,
    class_names,
    format_points,
    probability_figures,
    round_together,
)


def _figures(intervals: Intervals, level: float) -> dict[str, np.ndarray]:
    ends = intervals.conf_int(level=level).reshape(-1, 2)
    return {
        "estimate": intervals.estimate.ravel(),
        "std_error": intervals.std_errors.ravel(),
        "lower": ends[:, 0],
        "upper": ends[:, 1],
        "p_value": intervals.pvalues.ravel(),
    }


def _join(frames: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(frames, ignore_index=True)
    return table.drop(columns="class") if table["class"].isna().all() else table


def _percent(share: float) -> str:
    return f"{100 * share:.{0 if 0.095 <= share < 0.99 else 1 if share >= 0.001 else 3}f}%"


def _consequence(model: Any, target: int, row: Any, level: float) -> str:
    """What happens to the response, on the scale that readers know its family by."""
    family, name = model.regressions_[target].family, model.target_names_[target]
    figures, interval = np.array([row.estimate, row.lower, row.upper]), f"{100 * level:g}% interval"
    if np.isinf(figures[1:]).all():
        return f"a change in {name} that the data cannot bound"
    if family not in ("poisson", "binomial", "multinomial"):
        change, lower, upper = round_together(figures, 4 * row.std_error, sign="+")
        what = name if family == "gaussian" else f"the linear predictor of {name}"
        return f"a change of {change} in {what} ({interval} {lower} to {upper})"
    with np.errstate(over="ignore"):
        ratios = np.exp(figures)
    ratio, lower, upper = round_together(ratios, min(4 * row.std_error, 0.99) * ratios[1])
    what = f"the expected {name}"
    if family == "poisson":
        what += " per unit of exposure" * model.uses_exposure_
    else:
        other = model._classes()[target][0] if family == "binomial" else "the average class"
        what = f"the odds of {name} = {row.label} against {other}"
    if np.isinf(figures[1:]).any():
        side, bound = ("least", ratios[1]) if np.isinf(row.upper) else ("most", ratios[2])
        return f"at {side} {bound:.3g} times {what} (the {interval} is open-ended)"
    return f"{ratio} times {what} ({interval} {lower} to {upper})"


def _sentence(change: str, row: Any, consequence: str, fixed: str, level: float) -> str:
    """One effect in words. A class's leads with its probability."""
    shares = f"from {_percent(row.before)} to {_percent(row.after)} of an average document"
    if not hasattr(row, "probability"):
        return f"{change} against the rest ({shares}) goes with {consequence}{fixed}."
    ((points, lower, upper),) = format_points(
        np.array([[getattr(row, name) for name in PROBABILITY_COLUMNS]])
    )
    sentence = (
        f"{change} against the rest goes with a mean change of {points} percentage points in the "
        f"probability of {row.response} = {row.label} ({100 * level:g}% interval {lower} to "
        f"{upper}){fixed}."
    )
    if np.isinf([row.lower, row.upper]).all():
        return sentence
    return f"{sentence} The step {shares} goes with {consequence}."


class EffectsMixin:
    """What the regressor and the classifier can say about their coefficients."""

    def _outputs(self: Any, weights: list[np.ndarray]) -> Iterator[tuple[int, Any, Intervals]]:
        """For each response and class, the combinations of its topics in that response's rows."""
        for target, (intervals, rows) in enumerate(zip(self._intervals(), weights, strict=True)):
            labels = class_names(self, target)
            for label, output in zip(labels, np.eye(len(labels)), strict=True):
                yield target, label, combine(intervals, output, rows)

    def _topic_weights(self: Any, topics: Any) -> np.ndarray:
        weights = np.zeros(self.n_components_)
        if not isinstance(topics, Mapping):
            members = {*map(self._find_topic, np.array(topics, object).ravel())}
            topics = dict.fromkeys(members, 1 / max(len(members), 1))
        for topic, weight in topics.items():
            weights[self._find_topic(topic)] += weight
        if not weights.any() or not np.isfinite(weights).all():
            raise ValueError("Each side of a contrast needs a topic, with a finite weight.")
        return weights

    def contrast(
        self: Any,
        first: Topic | list[Topic] | Mapping[Topic, float],
        second: Topic | list[Topic] | None = None,
        *,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The difference between topics' coefficients, with its interval.

        Two intervals can overlap and still differ, since the estimates are correlated.

        Parameters
        ----------
        first, second : a topic's number or name, or a list of them
            A list stands for the mean of its coefficients. `first` may also be a dict from topics
            to weights, for any linear combination.
        level : float, default=0.95

        Returns
        -------
        DataFrame
            For each response and class: `estimate`, `std_error`, `lower`, `upper` and `p_value`.

        Examples
        --------
        >>> import stmjax
        >>> corpus = stmjax.datasets.make_corpus(300, 200, 4, random_state=0)
        >>> model = stmjax.SupervisedTopicRegressor(4, method="mle")
        >>> model = model.fit(corpus.counts, corpus.covariates() @ corpus.coef)
        >>> best, worst = model.debiased_coef_.argmax(), model.debiased_coef_.argmin()
        >>> round(model.contrast(best, worst)["estimate"].item())  # 0.8 less -1.2
        2
        """
        self._intervals()
        weights = self._topic_weights(first)
        if second is not None:
            weights -= self._topic_weights(second)
        if np.allclose(weights, weights.mean(), rtol=1e-12, atol=0):
            raise ValueError(
                "This contrast weights all topics alike, so it is zero whatever the data: the "
                "coefficients sum to zero."
            )
        frames = []
        for target, label, found in self._outputs([weights[None]] * len(self.regressions_)):
            keys = {"response": self.target_names_[target], "class": label}
            frames.append(pd.DataFrame(keys | _figures(found, level)))
        return _join(frames)

    def adjusted_pvalues(self: Any, method: str = "holm") -> np.ndarray:
        """`pvalues_`, adjusted for testing all of a response's topics (and classes) at once.

        Parameters
        ----------
        method : {"holm", "fdr"}, default="holm"
            Holm's method bounds the chance of any false finding, whatever the correlations. `"fdr"`
            is Benjamini and Hochberg's, which bounds their expected share.
        """
        return self._join(
            [adjust_topics(fit, self.n_components_, method) for fit in self._intervals()]
        )

    def effects(self: Any, *, factor: float = 2.0, level: float = 0.95) -> pd.DataFrame:
        """What doubling each topic against the rest goes with, in numbers and in a sentence.

        The topic's odds `share / (1 - share)` are multiplied by `factor` in a document of average
        make-up, and the other topics shrink in proportion. Without the offset in the covariate the
        effect would be `log(factor)` times the coefficient, in any document.

        Returns
        -------
        DataFrame
            For each response, class and topic: the shares `before` and `after`; the `estimate` of
            the change in the linear predictor, with `std_error`, `lower`, `upper` and `p_value`;
            and the `sentence`, which gives odds and expected counts as ratios. A classifier's
            sentence leads with `probability`: the change in the class's probability when the same
            is done to every document, on average over them. Its interval, `probability_lower` to
            `probability_upper`, is finite even where the log odds' is not.

        Examples
        --------
        >>> import stmjax
        >>> corpus = stmjax.datasets.make_corpus(300, 200, 4, random_state=0)
        >>> model = stmjax.SupervisedTopicRegressor(4, method="mle")
        >>> model = model.fit(corpus.counts, corpus.covariates() @ corpus.coef)
        >>> model.effects()["sentence"][0][:32]
        'Doubling topic0 against the rest'
        """
        self._intervals()
        if not 0 < factor < np.inf or factor == 1:
            raise ValueError(f"factor must be positive and not one, such as 2; got {factor!r}.")
        if self.n_components_ < 2:
            raise ValueError("With one topic there is no rest to set it against.")
        before = np.maximum(self.prevalence_, 1e-12)
        after = before * (1 + (factor - 1) * np.eye(len(before)))
        after /= after.sum(1, keepdims=True)
        changes = [
            np.asarray(log_covariates(after, fit.offset) - log_covariates(before, fit.offset))
            for fit in self.regressions_
        ]
        verb = {2: "Doubling {}", 0.5: "Halving {}"}.get(factor, f"Multiplying {{}} by {factor:g}")
        fixed = ""
        if self.controls_.columns:
            fixed = f", holding {', '.join(self.controls_.columns)} fixed"
        probabilities = [probability_figures(fit, factor, level) for fit in self._intervals()]
        terms = {"topic": self.topic_names_, "before": before, "after": np.diag(after)}
        frames = []
        for target, label, found in self._outputs(changes):
            keys = {"response": self.target_names_[target], "class": label}
            output = class_names(self, target).index(label)
            own = {name: values[output] for name, values in probabilities[target].items()}
            rows = pd.DataFrame(keys | terms | own | _figures(found, level))
            rows["sentence"] = [
                _sentence(
                    verb.format(row.topic),
                    row,
                    _consequence(self, target, row, level),
                    fixed,
                    level,
                )
                for row in rows.assign(label=label).itertuples()
            ]
            frames.append(rows)
        return _join(frames)

    def explain(self: Any, document: Any, controls: Any = None, exposure: Any = None) -> Summary:
        """Why one document got its prediction: what each topic and control adds to the baseline.

        Parameters
        ----------
        document : a text, or one row of counts
        controls, exposure
            The document's own, if the fit had them; for instance `{"year": 1999}`.

        Returns
        -------
        Summary
            It prints the likeliest class, and `to_frame()` has them all. The `contribution`s add up
            to the linear predictor. `words` are those of the document that each topic explains.

        Examples
        --------
        >>> import stmjax
        >>> corpus = stmjax.datasets.make_corpus(300, 200, 4, random_state=0)
        >>> model = stmjax.SupervisedTopicRegressor(4, method="mle")
        >>> model = model.fit(corpus.counts, corpus.covariates() @ corpus.coef)
        >>> parts = model.explain(corpus.counts[[0]]).to_frame()["contribution"]
        >>> np.allclose(parts.sum(), model.predict(corpus.counts[[0]]))
        True
        """
        check_is_fitted(self)
        return explain(self, document, controls, exposure)
