"""Pang and Lee's film reviews with ratings."""

import os
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import pandas as pd

URL = "https://www.cs.cornell.edu/people/pabo/movie-review-data/scale_data.tar.gz"
_FILES = {
    "id": "id",
    "rating": "rating",
    "label3": "label.3class",
    "label4": "label.4class",
    "text": "subj",
}


def fetch_movie_reviews(
    *, data_home: str | os.PathLike[str] | None = None, url: str = URL
) -> pd.DataFrame:
    """Download, once, the 5,006 rated film reviews that Wu, Zhang and Cai analyse.

    This is the "scale dataset v1.0" of Pang and Lee (2005), "Seeing stars", ACL: the subjective
    sentences of reviews by four critics, with the critics' own ratings.

    Parameters
    ----------
    data_home : str or path, optional
        Where the archive (4 MB) is kept; by default the system's cache folder.
    url : str
        The publishers' address, or a mirror's.

    Returns
    -------
    DataFrame
        With `id`, `critic`, `rating` (0 to 1), `label3`, `label4` and `text`.

    Examples
    --------
    >>> reviews = fetch_movie_reviews()  # doctest: +SKIP
    >>> reviews.shape  # doctest: +SKIP
    (5006, 6)
    """
    import pooch

    folder = Path(data_home or pooch.os_cache("stmjax"))
    try:
        archive = Path(pooch.retrieve(url, None, fname="scale_data.tar.gz", path=folder))
    except OSError as error:
        raise OSError(
            f"Could not download {url}: {error}. A copy saved in {folder} will be used instead."
        ) from error
    try:
        return _read_archive(archive)
    except (EOFError, KeyError, OSError, ValueError, tarfile.TarError, zlib.error) as error:
        archive.replace(archive.with_suffix(".damaged"))  # so that the next call downloads again
        raise OSError(f"{archive} was not the reviews' archive ({error}). Try again.") from error


def _read_archive(path: Path) -> pd.DataFrame:
    lines = {}
    with tarfile.open(path, "r:gz") as archive:
        for member in archive:
            file = archive.extractfile(member) if member.isfile() else None
            if file is not None:
                name = PurePosixPath(member.name).name
                lines[name] = [line.decode("latin-1").strip() for line in file]
    critics = sorted(name.removeprefix("subj.") for name in lines if name.startswith("subj."))
    reviews = pd.concat(
        [
            pd.DataFrame(
                {column: lines[f"{stem}.{critic}"] for column, stem in _FILES.items()}
            ).assign(critic=critic.replace("+", " "))
            for critic in critics
        ],
        ignore_index=True,
    )
    reviews = reviews.astype({"id": int, "rating": float, "label3": int, "label4": int})
    return reviews[["id", "critic", "rating", "label3", "label4", "text"]]
