# %% [markdown]
# # Which phrases give away a speaker's party?
#
# Inverse regression (Taddy, 2013) regresses every word on the attributes of its documents. The
# data are counts of 1,000 phrases by each member of the 109th United States Congress (Gentzkow and
# Shapiro, 2010).
#
# Set `STMJAX_DATA` to a folder that holds `congress109/`. The `README.md` beside this notebook
# gives its source and its layout.

# %%
import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.io import mmread
from sklearn.metrics import roc_auc_score

import stmjax
from stmjax import report

folder = Path(os.environ.get("STMJAX_DATA", "data"), "congress109")
phrases = (folder / "vocabulary.txt").read_text().splitlines()
speech = stmjax.CountTable(mmread(folder / "counts.mtx.gz", spmatrix=False), words=phrases)
members = pd.read_csv(folder / "covariates.csv")
republican = (members["party"] == "R").astype(float).rename("republican")

# %% [markdown]
# A phrase's loading is the log of how much more often Republicans say it, within one chamber. The
# q-values control the false discovery rate over all the phrases.

# %%
model = stmjax.MultinomialInverseRegression()
crossed = model.fit_transform(speech, republican, controls=members[["chamber"]])
model.summary()

# %%
report.plot_attribute_words(model)

# %% [markdown]
# Republicans speak of the war on terror and the death tax; Democrats of budget cuts and tax breaks.
#
# ## One number a speaker
#
# The mean loading of a speaker's phrases holds all that they say about party. `fit_transform`
# computed each speaker's from loadings that never saw that speaker's label.

# %%
slant = crossed[:, 0]
_, axes = plt.subplots()
for party, colour in (("D", "tab:blue"), ("R", "tab:red")):
    own = members["party"] == party
    axes.scatter(members["repshare"][own], slant[own], s=10, color=colour, label=party)
axes.set(xlabel="Republican share of the constituency's 2004 vote", ylabel="Slant of speech")
axes.legend()
roc_auc_score(republican, slant)

# %% [markdown]
# ## Why cross-fitting matters
#
# Shuffle the labels, so that there is nothing to find.

# %%
shuffled = np.random.default_rng(0).permutation(republican)
noise = stmjax.MultinomialInverseRegression()
crossed = noise.fit_transform(speech, shuffled)
{
    "area under the curve, in sample": roc_auc_score(shuffled, noise.transform(speech)[:, 0]),
    "area under the curve, cross-fitted": roc_auc_score(shuffled, crossed[:, 0]),
    "phrases discovered": len(noise.summary().discoveries()),
}

# %% [markdown]
# In sample, even shuffled labels seem predictable, with an area of about 0.7. Cross-fitted, the
# area is about a half, and no phrase is discovered.
