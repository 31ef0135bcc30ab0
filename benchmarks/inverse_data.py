"""Data and table printing that the inverse regression's benchmarks share."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mmread
from scipy.special import softmax

from stmjax import CountTable

RATINGS = ["Food", "Service", "Value", "Atmosphere", "Overall"]


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, default=Path("../shared/data"))
    return arguments


def read_counts(folder):
    words = (folder / "vocabulary.txt").read_text(encoding="utf-8").splitlines()
    counts = sparse.csr_array(mmread(folder / "counts.mtx.gz", spmatrix=False), dtype=float)
    return CountTable(counts, words), pd.read_csv(folder / "covariates.csv")


def simulate(rng, attributes, n_words, length, *, share=0.2, size=0.4, dispersion=0.0):
    """Counts of words with Zipf frequencies, and their loadings, `share` of which are not zero.

    Lengths are log-normal about `length`. Each count has a gamma effect of variance `dispersion`.
    """
    n_documents, n_attributes = attributes.shape
    active = rng.random((n_words, n_attributes)) < share
    loadings = active * rng.normal(0, size, active.shape)
    intercept = -np.log(np.arange(n_words) + 20)
    blocks = []
    for rows in np.array_split(attributes, -(-n_documents // 1000)):
        rates = softmax(intercept + rows @ loadings.T, axis=1)
        rates *= length * rng.lognormal(-0.125, 0.5, (len(rows), 1))
        if dispersion:
            rates *= rng.gamma(1 / dispersion, dispersion, rates.shape)
        blocks.append(sparse.csr_array(rng.poisson(rates).astype(float)))
    return sparse.vstack(blocks, format="csr"), loadings


def print_table(rows):
    headings = list(rows[0])
    for cells in [headings, ["---"] * len(headings), *(row.values() for row in rows)]:
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)
