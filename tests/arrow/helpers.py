"""What the tests of writing and of reading share."""

import io

import pyarrow.parquet as pq


def through_parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return pq.read_table(file)
