import pytest
import torch

from .trees import LIBRARIES

torch.set_num_threads(1)


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param


@pytest.fixture
def compiler():
    """A torch.compile with no memory of other tests."""
    torch.compiler.reset()
    yield torch.compile
    torch.compiler.reset()
