from pathlib import Path

import jax
import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs ../shared")
    return folder


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
