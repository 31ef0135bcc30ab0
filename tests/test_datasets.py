import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stmjax.datasets import fetch_movie_reviews, make_demo_reviews


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A loopback server of one archive: its file, and a function that fetches from it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = tmp_path / "site"
    site.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/scale_data.tar.gz"
    yield site / "scale_data.tar.gz", partial(fetch_movie_reviews, data_home=tmp_path, url=url)
    server.shutdown()
    server.server_close()


def write_tiny_archive(path):
    files = {"id": "7\n9\n", "rating": "0.1\n0.9\n", "label.3class": "0\n2\n"}
    files |= {"label.4class": "0\n3\n", "subj": "a dull caf\xe9 \x85 .\nsuperb .\n"}
    with tarfile.open(path, "w:gz") as archive:
        for stem, text in files.items():
            member = tarfile.TarInfo(f"scaledata/First+Critic/{stem}.First+Critic")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode("latin-1")))


def test_reviews_are_downloaded_once(publisher):
    served, fetch = publisher
    write_tiny_archive(served)
    reviews = fetch()
    assert reviews.to_numpy().tolist() == [
        [7, "First Critic", 0.1, 0, 0, "a dull caf\xe9 \x85 ."],
        [9, "First Critic", 0.9, 2, 3, "superb ."],
    ]
    served.unlink()
    pd.testing.assert_frame_equal(fetch(), reviews)


def test_a_failed_download_is_named_and_not_kept(publisher):
    served, fetch = publisher
    with pytest.raises(OSError, match=r"Could not download.*404"):
        fetch()
    served.write_text("<html>Sign in to use this network</html>")
    with pytest.raises(OSError, match="not the reviews' archive"):
        fetch()
    write_tiny_archive(served)
    assert len(fetch()) == 2


def test_the_publishers_layout_gives_all_the_reviews(publisher, shared):
    served, fetch = publisher
    served.write_bytes((shared / "data/movie_reviews/scale_data.tar.gz").read_bytes())
    expected = pd.read_csv(shared / "data/movie_reviews/reviews.csv.gz")
    pd.testing.assert_frame_equal(fetch(), expected.assign(text=expected.text.str.strip()))


def test_demo_ratings_follow_the_stated_coefficients():
    demo = make_demo_reviews(3000)
    design = np.column_stack([np.log(demo.proportions + 0.2 / 6), np.ones(3000)])
    assert_allclose(np.linalg.lstsq(design, demo.table.rating)[0][:6], demo.coef, atol=0.08)
    assert_allclose(demo.coef.sum(), 0, atol=1e-12)


def test_demo_words_follow_the_stated_topics():
    demo = make_demo_reviews(3000)
    seen = demo.table.text.str.split().explode().value_counts(normalize=True)
    assert_allclose(seen[demo.topics.columns], demo.proportions.mean(0) @ demo.topics, atol=1e-3)
    assert demo.match(demo.topics.to_numpy()[::-1], demo.topics.columns).tolist() == [
        5,
        4,
        3,
        2,
        1,
        0,
    ]
