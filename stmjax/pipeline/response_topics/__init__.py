"""Topics that are learnt with the response, and the documents kept back for their intervals."""

from stmjax.pipeline.response_topics.folds import HELD_OUT, assign_folds, keep_rows
from stmjax.pipeline.response_topics.topics import count_response_topics, learn_response_topics

__all__ = [
    "HELD_OUT",
    "assign_folds",
    "count_response_topics",
    "keep_rows",
    "learn_response_topics",
]
