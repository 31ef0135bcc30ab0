"""How often n_components="auto" finds a planted number of topics, and what it costs.

python benchmarks/choosing_topics.py                  # planted topics
python benchmarks/choosing_topics.py --real [--data ../shared/data]

Either rewrites its table in docs/measurements.md, unless other options change the design.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from studies import DOCS, markdown, replace_table

import stmjax
from stmjax.io import read_dataset

PLANTED = (5, 10, 20)
REAL = {
    "bbc_news": "articles.csv.gz",
    "congress109": "",
    "crohn_microbiome": "",
    "movie_reviews": "reviews.csv.gz",
    "pbmc_facs": "",
    "poliblog5k": "",
    "we8there": "",
}


def time_fits(n_topics, n_components):
    """Print the seconds of a first fit, which compiles, and of a second one."""
    corpus = stmjax.datasets.make_corpus(n_topics=int(n_topics), random_state=100)
    noise = np.random.default_rng(0).normal(0, 0.5, corpus.counts.shape[0])
    y = corpus.covariates() @ corpus.coef + noise
    model = stmjax.SupervisedTopicRegressor("auto" if n_components == "auto" else int(n_components))
    for _ in range(2):
        start = time.perf_counter()
        model.fit(corpus.counts, y)
        print(time.perf_counter() - start)


def time_in_new_process(n_topics, n_components):
    command = [sys.executable, __file__, "--time", str(n_topics), str(n_components)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    return np.array(subprocess.check_output(command, env=environment).split(), float)


def chosen(documents):
    table = stmjax.TopicModel().search_components(documents)
    return table.n_components[table.chosen].item(), table


def planted(numbers, runs, first_seed, proportions, timed):
    rows = []
    for n_topics in numbers:
        found = []
        for seed in range(first_seed, first_seed + runs):
            corpus = stmjax.datasets.make_corpus(
                n_topics=n_topics, proportions=proportions, random_state=seed
            )
            found.append(chosen(corpus.counts)[0])
        hits = sum(abs(number - n_topics) <= 0.2 * n_topics for number in found)
        row = {"Planted": n_topics, "Chosen": " ".join(map(str, found))}
        row["Within 20%"] = f"{hits} of {runs}"
        if timed:
            fixed, auto = (time_in_new_process(n_topics, given) for given in (n_topics, "auto"))
            row["Default regressor, first fit / again"] = "{:.1f} / {:.1f} s".format(*fixed)
            row["With auto"] = "{:.1f} / {:.1f} s".format(*auto)
            row["Ratio"] = "{:.1f} / {:.1f}".format(*auto / fixed)
        rows.append(row)
    return pd.DataFrame(rows)


def real(folder):
    rows = []
    for name, file in REAL.items():
        documents = read_dataset(folder / name / file, [], text="text" if file else None).documents
        start = time.perf_counter()
        number, table = chosen(documents)
        peak, most = table.n_components[table.gain.idxmax()], table.n_components.max()
        rows.append([name, number, peak, most, round(time.perf_counter() - start)])
    columns = ["Data", "Chosen", "Best likelihood at", "Most tried", "Seconds"]
    return pd.DataFrame(rows, columns=columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planted", type=int, nargs="+", default=PLANTED)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--proportions", default="dirichlet")
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--time", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time:
        time_fits(*options.time)
    elif options.real:
        print(markdown(table := real(options.data)))
        replace_table(DOCS / "measurements.md", "real-search", table)
    else:
        design = options.planted, options.runs, options.first_seed, options.proportions
        print(markdown(table := planted(*design, timed=not options.no_timing)))
        if options == parser.parse_args([]):
            replace_table(DOCS / "measurements.md", "planted-search", table)
