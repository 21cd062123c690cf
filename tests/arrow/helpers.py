"""What the tests of writing and of reading share."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

#: For tests whose tables an old pyarrow cannot take through Parquet, so that it skips only that.
BOTH_ROUTES = pytest.mark.parametrize("in_parquet", [False, True], ids=["direct", "parquet"])


def through_parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return pq.read_table(file)


def ray_table(name, metadata, storage):
    """A column `x` of one of Ray's types, as pyarrow reads it where Ray is not imported."""
    keys = {"ARROW:extension:name": f"ray.data.{name}", "ARROW:extension:metadata": metadata}
    return pa.table([storage], schema=pa.schema([pa.field("x", storage.type, metadata=keys)]))
