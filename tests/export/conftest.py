from functools import partial

import pytest

_POSTGRES = pytest.param("postgres", marks=pytest.mark.integration)


@pytest.fixture(params=["sqlite", "duckdb", _POSTGRES])
def dialect(request):
    return request.param


@pytest.fixture(params=["onnx", "sqlite", "duckdb", _POSTGRES])
def run_engine(request):
    """A function from a model and a frame to the probabilities of its export."""
    from export_engines import run_export

    url = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return partial(run_export, engine=request.param, postgres_url=url)


@pytest.fixture
def postgres_url(request, dialect):
    return request.getfixturevalue("postgres") if dialect == "postgres" else None
