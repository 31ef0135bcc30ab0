"""`stmjax fit`: a file in, a folder of results out."""

from stmjax.cli.fit_settings import Settings
from stmjax.cli.hardware import Hardware, running_on
from stmjax.cli.options import Out, Source, Words, with_option_groups


@with_option_groups
def fit(
    settings: Settings, words: Words, source: Source, hardware: Hardware, out: Out = None
) -> None:
    """Find topics, and their effects on a response.

    Example: stmjax fit reviews.csv --text text --response rating --topics 20 --out results
    """
    from stmjax.cli.console import say
    from stmjax.cli.destinations import results_folder
    from stmjax.cli.fitting import fit_into
    from stmjax.cli.writing import summarise

    with running_on(hardware), results_folder(out, source) as folder:
        model = fit_into(folder, source, settings, words)
        say(f"\n{summarise(model)}")
