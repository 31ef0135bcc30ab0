"""`stmjax demo`: a whole analysis, on reviews whose truth is known."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from stmjax.cli.console import say
from stmjax.cli.fit_settings import Method, Settings
from stmjax.cli.options import Source, Words, option

if TYPE_CHECKING:  # both load JAX, which --help must not wait for
    from stmjax.datasets import DemoReviews
    from stmjax.estimators.topic_model import BaseTopicModel


def _compare(model: "BaseTopicModel", reviews: "DemoReviews") -> str:
    """The true coefficients beside the intervals."""
    themes = reviews.match(model.components_, model.vocabulary_.tolist())
    rows = model.summary(n_words=5).to_frame()
    rows = rows.assign(theme=[reviews.themes[at] for at in themes], true=reviews.coef[themes])
    rows["covers"] = rows["true"].between(rows["lower"], rows["upper"])
    header = "theme     true   coef    95% interval  covers  the topic's words"
    lines = [
        f"{row.theme:<8} {row.true:z5.2f}  {row.coef:z5.2f}  [{row.lower:z5.2f}, {row.upper:z5.2f}]"
        f"  {'yes' if row.covers else 'no':<6}  {row.words}"
        for row in rows.sort_values("coef", ascending=False).itertuples()
    ]
    verdict = (
        f"{rows['covers'].sum()} of the {len(rows)} intervals hold the true coefficient. The fit "
        "saw only the texts and the ratings."
    )
    return "\n".join([header, "-" * max(map(len, lines)), *lines, "", verdict])


def demo(
    out: Annotated[
        Path | None, option("By default stmjax-demo, or stmjax-demo-2 if that exists.", "FOLDER")
    ] = None,
    method: Annotated[Method, option("posterior, mle or paper.", "NAME")] = Method.posterior,
    seed: Annotated[int, option("Another seed simulates other reviews.", "N")] = 0,
) -> None:
    """Fit simulated film reviews, and compare the result with the truth. Needs no network."""
    say("Simulating film reviews that mix six themes, each with a known effect on the rating.")
    from stmjax.cli.destinations import results_folder, unused_path
    from stmjax.cli.fitting import fit_into
    from stmjax.datasets import make_demo_reviews
    from stmjax.io.export import write_csv

    out, reviews = out or unused_path("stmjax-demo"), make_demo_reviews(random_state=seed)
    source = Source(out / "reviews.csv", text="text")
    if source.data.exists() and not (out / "results").is_dir():
        raise ValueError(f"{source.data} exists and is no earlier demo. Choose another --out.")
    write_csv(reviews.table, source.data)

    settings = Settings(["rating"], str(len(reviews.themes)), method=method, seed=seed)
    command = ["stmjax", "fit", source.data.as_posix(), "--text", "text", "--response", "rating"]
    command += ["--topics", settings.topics, "--out", (out / "results").as_posix()]
    if method != Method.posterior:
        command += ["--method", method]
    if seed != 0:
        command += ["--seed", str(seed)]
    say(f"\n$ {shlex.join(command)}")
    with results_folder(out / "results", source) as folder:
        say(f"\n{_compare(fit_into(folder, source, settings, Words()), reviews)}")
    say("Next: run the command above on your own file, or see stmjax fit --help.")
