"""Tables, count files and archives."""

from stmjax.io.count_table import CountTable
from stmjax.io.dataset import Dataset, read_dataset
from stmjax.io.rows import FileOptions

__all__ = ["CountTable", "Dataset", "FileOptions", "read_dataset"]
