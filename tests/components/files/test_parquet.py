"""Parquet as other programs write it."""

from datetime import UTC, datetime
from decimal import Decimal as D
from math import inf, nan

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deliveries import rows


def test_parquet_of_other_programs(read, tmp_path):
    columns = {
        "big": pa.array([2**64 - 1], pa.uint64()),
        "tiny": pa.array([D("0E-10")], pa.decimal128(20, 10)),
        "float": pa.array([1e-300]),
        "tag": pa.array(["007"]).dictionary_encode(),
        "list": pa.array([[1, None]]),
        "at": pa.array([10**18], pa.timestamp("ns", "Europe/Berlin")),
        "finer": pa.array([1], pa.timestamp("ns")),
        "none": pa.nulls(1),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "other.parquet")
    at, finer = datetime.fromtimestamp(10**9, UTC), "1970-01-01 00:00:00.000000001"
    assert rows(read(path)) == [(2**64 - 1, 0, 1e-300, "007", "[1,null]", at, finer, None)]


def test_old_timestamps_keep_their_year_and_their_digits(read, tmp_path):
    far = [datetime(9999, 12, 31), datetime(1, 1, 1, 0, 0, 0, 1)]
    columns = {
        "far": pa.array(far),
        "fine": pa.array([1_234_567_891, None], pa.timestamp("ns")),
        "list": pa.array([far[:1], None]),
    }
    path = tmp_path / "spark.parquet"
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True)
    assert rows(read(path)) == [
        (far[0], "1970-01-01 00:00:01.234567891", '["9999-12-31T00:00:00"]'),
        (far[1], None, None),
    ]


@pytest.mark.parametrize(
    ("value", "type", "text"),
    [
        ([34200123456789], pa.list_(pa.time64("ns")), '["09:30:00.123456789"]'),
        (
            {"at": 1, "n": None},
            pa.struct({"at": pa.timestamp("ns"), "n": pa.int8()}),
            '{"at":"1970-01-01T00:00:00.000000001","n":null}',
        ),
        ([1.5, nan, None, inf], pa.list_(pa.float64()), '[1.5,"NaN",null,"Infinity"]'),
        ([("k", -inf)], pa.map_(pa.string(), pa.float32()), '[["k","-Infinity"]]'),
        ([[nan]], pa.large_list(pa.list_(pa.float64(), 1)), '[["NaN"]]'),
        (1, pa.duration("ns"), "1ns"),
    ],
)
def test_what_python_or_json_cannot_hold_becomes_text(read, tmp_path, value, type, text):
    pq.write_table(pa.table({"v": pa.array([value], type)}), path := tmp_path / "t.parquet")
    assert rows(read(path)) == [(text,)]
