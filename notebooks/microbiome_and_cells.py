# %% [markdown]
# # Gut bacteria and blood cells
#
# A topic model needs only counts. A stool sample is a document whose words are species, and a cell
# is one whose words are genes.
#
# Set `STMJAX_DATA` to a folder that holds `crohn_microbiome/` and `pbmc_facs/`. The `README.md`
# beside this notebook gives their sources and their layout.

# %%
import os
from pathlib import Path

import pandas as pd
from scipy.io import mmread

import stmjax
from stmjax import report

data = Path(os.environ.get("STMJAX_DATA", "data"))

# %% [markdown]
# ## Which communities go with an inflamed gut?
#
# Lewis, Chen and others (2015) sequenced the stool of children with Crohn's disease at up to four
# visits. Faecal calprotectin measures inflammation.

# %%
folder = data / "crohn_microbiome"
species = [name.removeprefix("s__") for name in (folder / "vocabulary.txt").read_text().split()]
reads = stmjax.CountTable(mmread(folder / "counts.mtx.gz", spmatrix=False), words=species)
samples = pd.read_csv(folder / "covariates.csv")
samples[["disease", "fcp"]].groupby("disease").describe()

# %% [markdown]
# A child's visits are not independent, so `groups` makes the errors cluster-robust. Samples without
# a measurement still help to find the communities.

# %%
inflammation = samples["fcp"].transform("log2").rename("log2 calprotectin")
gut = stmjax.SupervisedTopicRegressor(n_components=6)
gut.fit(reads, inflammation, groups=samples["subject"])
gut.summary(n_words=3)

# %%
report.plot_coefficients(gut, n_words=2)

# %% [markdown]
# The community of *Escherichia coli* and *Klebsiella* goes with more inflammation, and that of
# *Bifidobacterium* and *Lactobacillus* with less. With 86 children the evidence is weak: neither
# survives the adjustment for testing six topics.
#
# ## Which programmes of genes mark a cell's type?
#
# Zheng and others (2017) sorted blood cells by type before they sequenced them.

# %%
folder = data / "pbmc_facs"
genes, cells = pd.read_csv(folder / "genes.csv"), pd.read_csv(folder / "covariates.csv")
molecules = mmread(folder / "counts.mtx.gz", spmatrix=False).tocsr()
kept = ((molecules > 0).mean(0) >= 0.01) & ~genes["symbol"].duplicated().to_numpy()
expression = stmjax.CountTable(molecules[:, kept], words=genes["symbol"][kept])
held_out = cells.index.to_numpy() % 5 == 0

blood = stmjax.SupervisedTopicClassifier(n_components=10, method="mle")
blood.fit(expression[~held_out], cells["subpop"][~held_out])
blood.score(expression[held_out], cells["subpop"][held_out])

# %% [markdown]
# That is the accuracy on held-out cells. The table gives each topic's mean share in the held-out
# cells of each type, beside its most distinctive genes.

# %%
shares = pd.DataFrame(blood.transform(expression[held_out]), columns=blood.topic_names_)
table = shares.groupby(cells["subpop"][held_out].to_numpy()).mean().T.round(2)
table.assign(genes=blood.describe_topics(n_words=5).set_index("topic")["frex_words"])

# %% [markdown]
# When topics tell a type from the rest almost without error, the data bound its coefficients only
# from below. The fit then warns, and gives open-ended intervals; predictions are not affected.
