import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stmjax.cli import run
from stmjax.datasets import make_demo_reviews
from stmjax.inputs.sharding import shard_texts, shard_vectorizer
from stmjax.inputs.text import fit_vectorizer
from stmjax.io import CountShards, read_dataset, write_shards

REVIEWS = make_demo_reviews(120).table
BLOCKS = [np.array([[2, 0, 70_000]]), np.array([[0, 4, 0], [0, 0, 0]])]


@pytest.mark.parametrize(
    "settings", [{}, {"min_df": 0.2, "max_words": 30}, {"ngram_range": (1, 2), "max_df": 20}]
)
def test_a_stream_gives_the_counts_of_one_pass_in_memory(tmp_path, settings):
    texts = [*REVIEWS.text, *[""] * 300, "unique plot"]
    shard_texts(iter(texts), tmp_path, characters=6000, **settings)
    shards, (vectorizer, counts) = CountShards(tmp_path), fit_vectorizer(texts, **settings)
    assert len(shards) > 10
    assert (shards.shape, shards.nnz) == (counts.shape, counts.nnz)
    assert_array_equal(shards.words, vectorizer.get_feature_names_out())
    assert_array_equal(shards.load().toarray(), counts.toarray())
    assert_array_equal(shards.word_counts, counts.sum(axis=0))
    assert_array_equal(shard_vectorizer(shards).transform(texts).toarray(), counts.toarray())


def test_memory_does_not_grow_with_the_stream(tmp_path):
    peaks = []
    for repeats in (2, 2, 12):  # the first also pays for imports
        tracemalloc.start()
        shard_texts(
            (text for _ in range(repeats) for text in REVIEWS.text), tmp_path, characters=90_000
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_the_command_keeps_the_other_columns(tmp_path, capsys):
    REVIEWS.to_csv(tmp_path / "reviews.csv", sep=";", decimal=",", index=False)
    arguments = ["shard", str(tmp_path / "reviews.csv"), "--text", "text", "--out"]
    assert run([*arguments, str(tmp_path / "shards")]) == 0
    data = read_dataset(tmp_path / "shards", ["rating"])
    assert_array_equal(data.table.values("rating"), REVIEWS.rating)
    assert data.ids == REVIEWS.id.astype(str).tolist()
    assert (data.documents.load() != fit_vectorizer(REVIEWS.text.tolist())[1]).nnz == 0

    assert run([*arguments, str(tmp_path)]) == 1
    assert "holds other files" in capsys.readouterr().err


def test_new_shards_replace_earlier_ones_only_when_whole(tmp_path):
    write_shards(tmp_path, BLOCKS, "abc")
    with pytest.raises(ValueError, match="Block 1 holds negative"):
        write_shards(tmp_path, [BLOCKS[1], -BLOCKS[0]], "abc")
    assert_array_equal(CountShards(tmp_path).load().toarray(), np.vstack(BLOCKS))
    assert not write_shards(tmp_path, [BLOCKS[1] / 3], "abc").whole
    assert sorted(file.name for file in tmp_path.iterdir()) == ["shard-00000.npz", "shards.json"]


def test_shards_are_read_lazily_and_checked(tmp_path):
    write_shards(tmp_path, BLOCKS, "abc")
    (tmp_path / "shard-00000.npz").replace(tmp_path / "shard-00001.npz")
    shards = CountShards(tmp_path)
    assert (shards.shape, shards.nnz, shards.starts.tolist()) == ((3, 3), 3, [0, 1, 3])
    with pytest.raises(ValueError, match="is not the block"):
        shards[1]
    manifest = json.loads((tmp_path / "shards.json").read_text())
    manifest["version"] += 1
    (tmp_path / "shards.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="newer stmjax"):
        CountShards(tmp_path)
