"""Every feature by kernel, estimator and command line, beside the peers."""

import re
import sys
from importlib.util import find_spec
from types import SimpleNamespace

from speed_cases import CASES, tokens
from speed_harness import gigabytes, load, seconds, table, timed, topic_error, typical_seconds

SIZES = {"Small": (1000, 2000, 10, 150), "Large": (10_000, 10_000, 20, 150)}
QUICK = {"Tiny": (200, 1000, 4, 60)}
OURS = ("kernel", "estimator", "command")
TEXTS = "{name}.csv --text text"
COMMANDS = {
    "`stmjax fit --method mle`": f"fit {TEXTS} --response y --topics {{k}} --method mle --out fit",
    "`stmjax predict`": "predict {name}.stmjax {name}.csv --out predictions.csv",
    "`stmjax inverse`": f"inverse {TEXTS} --response y --out inverse",
    "`stmjax shard`": f"shard {TEXTS} --out shards",
}
SIZELESS_COMMANDS = {"`stmjax demo`": "demo --out demo", "`stmjax --help`": "--help"}
PLOTTED = ("topics alone", "regressor, `mle`$", "regressor, `posterior`", "LDA")


def prepare_files(name):
    """The corpus as a table of texts, and a saved model that reads them."""
    import pandas as pd
    from sklearn.feature_extraction.text import CountVectorizer

    import stmjax

    data = load(name)
    texts = [" ".join(words) for words in tokens(data.counts)]
    pd.DataFrame({"text": texts, "y": data.y}).to_csv(f"{name}.csv", index=False)
    words = CountVectorizer(vocabulary=[f"w{at}" for at in range(data.counts.shape[1])]).fit([])
    model = stmjax.SupervisedTopicRegressor(len(data.topics), method="mle")
    model.fit(stmjax.CountTable(data.counts, vectorizer=words), data.y).save(f"{name}.stmjax")


def feature(title, name):
    data, (interface, prepare) = load(name), CASES[title]
    call = prepare(data)
    cold, result = timed(call)
    tilted = getattr(result, "response_topics", False)  # and so not meant to be the true ones
    topics = None if tilted else getattr(result, "components_", None)
    return {
        "cold": cold,
        "warm": typical_seconds(call) if interface in OURS else None,  # peers compile nothing
        "error": None if topics is None else topic_error(data.topics, topics),
    }


def time_command(bench, title, line):
    """The whole process, first with an empty compilation cache and then with a full one."""
    cache = str(bench.folder / f"cache-{abs(hash(line))}")
    cold, warm = (
        bench.launch(["-m", "stmjax", *line.split()], JAX_COMPILATION_CACHE_DIR=cache)[1]
        for _ in range(2)
    )
    print(
        title, *(f"{x['process']:.1f} (cpu {x['cpu']:.1f})" for x in (cold, warm)), file=sys.stderr
    )
    return SimpleNamespace(
        cold=cold["process"], warm=warm["process"], peak=cold["peak"], error=None
    )


def measure_size(bench, size, commands):
    """`{feature: (interface, costs)}`."""
    name, found = bench.corpus(*size), {}
    if any(
        re.search(bench.only, title)
        for title in [*CASES, *commands]
        if "predict" in title or "stmjax" in title
    ):
        bench.measure(prepare_files, name)
    for title, (interface, _) in CASES.items():
        if re.search(bench.only, title) and (interface in OURS or find_spec(interface)):
            found[title] = (
                interface if interface in OURS else "peer",
                bench.measure(feature, title, name),
            )
    for title, line in commands.items():
        if re.search(bench.only, title):
            found[title] = "command", time_command(bench, title, line.format(name=name, k=size[2]))
    return dict(sorted(found.items(), key=lambda item: item[1][0] == "peer"))


def tabulate(found):
    def cells(title, interface, costs):
        error = "" if costs.error is None else f"{costs.error:.3f}"
        return (
            interface,
            title,
            seconds(costs.cold),
            seconds(costs.warm),
            gigabytes(costs.peak),
            error,
        )

    headings = "Interface", "Feature", "Cold", "Warm", "Peak memory", "Topic error"
    return table(headings, [cells(title, *entry) for title, entry in found.items()])


def plot(path, panels):
    """`panels` maps a size's name to rows of title, whether it is ours, seconds and error."""
    from matplotlib.figure import Figure

    figure = Figure((9, 3), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for ax, (size, rows) in zip(axes, panels.items(), strict=True):
        titles, ours, times, errors = zip(*rows, strict=True)
        titles = [
            "stmjax: " * own + t.replace("`", "") for t, own in zip(titles, ours, strict=True)
        ]
        bars = ax.barh(titles, times, color=["#0072b2" if own else "#aaaaaa" for own in ours])
        notes = [f"{t:.1f} s, error {e:.2f}" for t, e in zip(times, errors, strict=True)]
        ax.bar_label(bars, notes, padding=3, fontsize=9)
        ax.set(title=size, xlabel="Seconds, compilation included", xlim=(0, 1.6 * max(times)))
        ax.set_ylim(len(rows) - 0.5, -0.5)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def suite(bench):
    parts, panels = [], {}
    for label, size in (QUICK if bench.quick else SIZES).items():
        found = measure_size(bench, size, COMMANDS | ({} if parts else SIZELESS_COMMANDS))
        heading = "**{}:** {:,} documents, {:,} words, {} topics, about {} tokens a document."
        parts += [heading.format(label, *size), tabulate(found)]
        panels[f"{size[0]:,} documents, {size[2]} topics"] = [
            (title, interface in OURS, costs.cold, costs.error)
            for title, (interface, costs) in found.items()
            if re.search("|".join(PLOTTED), title)
        ]
    if all(panels.values()):
        bench.measure(plot, str((bench.docs or bench.folder) / "speed.png"), panels)
        parts.insert(0, "![Seconds to fit topics, for stmjax and its peers](speed.png)")
    return "\n\n".join(parts)
