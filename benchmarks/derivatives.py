"""What a gradient costs beside the fit itself, warm, in float32."""

import timeit

import jax
import numpy as np
from prediction_data import publish

from stmjax import kernels, pack_corpus
from stmjax.datasets import make_corpus


def measure(function, *arguments):
    compiled = jax.jit(function).lower(*arguments).compile()
    seconds = timeit.repeat(lambda: jax.block_until_ready(compiled(*arguments)), number=1, repeat=4)
    megabytes = compiled.memory_analysis().temp_size_in_bytes / 1e6
    return f"{1000 * min(seconds):.1f} ms, {megabytes:.1f} MB"


def main():
    corpus = make_corpus(4000, 2000, 20, random_state=0)
    packed, x = pack_corpus(corpus.counts), corpus.covariates().astype(np.float32)
    y = x @ corpus.coef + np.random.default_rng(0).logistic(size=len(x)) > 0
    cases = {
        "`fit_proportions`, in the topics": (
            lambda topics, counts: kernels.fit_proportions(counts, topics, smoothing=0.5)[0],
            corpus.topics,
            packed,
        ),
        "`fit_glm`, binomial, in `x`": (
            lambda x, y: kernels.fit_glm(x, y, alpha=0.01, family="binomial")[0].coef,
            x,
            y,
        ),
        "`solve_clime`, in the information": (
            lambda fisher, bound: kernels.solve_clime(fisher, bound=bound)[0],
            np.cov(x.T),
            0.02,
        ),
        "`fit_loadings`, in 3 attributes": (
            lambda v, counts: kernels.fit_loadings(kernels.poisson_words(counts, v), 0.01)[0].coef,
            x[:, :3] - x[:, :3].mean(0),
            packed,
        ),
    }
    rows = []
    for name, (fit, *arguments) in cases.items():
        both = jax.value_and_grad(lambda *given, fit=fit: (fit(*given) ** 2).sum())
        costs = {"Fit": measure(fit, *arguments), "Fit and gradient": measure(both, *arguments)}
        rows.append({"Kernel": name} | costs)
    publish(rows, "cost", "extensions.md")


if __name__ == "__main__":
    main()
