import awkward as ak
import pytest

import batchtree as bt

from ..errors import refused


@pytest.mark.parametrize("function", [bt.collate, bt.stack])
def test_records_do_not_become_objects(function):
    records = ak.Array([{"id": 1}, {"id": 2}])
    with refused(TypeError, "array.to_list()"):
        function(records)
    assert function(records.to_list()).id.tolist() == [1, 2]
