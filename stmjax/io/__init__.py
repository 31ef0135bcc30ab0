"""Tables, count files and archives."""

from stmjax.io.count_table import CountTable
from stmjax.io.dataset import Dataset, read_dataset
from stmjax.io.rows import FileOptions
from stmjax.io.shards import CountShards, write_shards

__all__ = ["CountShards", "CountTable", "Dataset", "FileOptions", "read_dataset", "write_shards"]
