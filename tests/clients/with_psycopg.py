"""The SQL port through psycopg 3. Usage: with_psycopg.py URL"""

import datetime as dt
import sys
import uuid
from decimal import Decimal

import psycopg

VALUES = [
    *(True, -7, 2**40, 10**30, 0.1, float("inf"), Decimal("-12345.00670"), Decimal("0.05"), "it's $1; --", b"\0\xff"),
    *(dt.date(1999, 12, 31), dt.time(1, 2, 3, 4), dt.datetime(2024, 2, 29, 1, 2, 3, 4), uuid.UUID(int=2**127 + 5)),
    *(dt.datetime(2024, 1, 1, tzinfo=dt.UTC), dt.timedelta(days=-3, seconds=5), [1, None, 3], [dt.date(2020, 1, 2)]),
    *(None, dt.date.max, dt.datetime.max, Decimal("1.23456789012345678901E-7"), Decimal("1E+3")),
]

with psycopg.connect(sys.argv[1]) as connection:
    for value in VALUES:
        for placeholder in ("%t", "%b"):
            for binary in (False, True):
                got = connection.execute(f"select {placeholder}", [value], binary=binary).fetchone()[0]
                assert got == value, (value, placeholder, binary, got)
    # After five times, psycopg prepares it.
    for n in range(1, 10):
        sql = "select count(*), max(name) from dw.sales where day <= %s and amount > %s and name = any(%s)"
        row = connection.execute(sql, ["2024-06-01", Decimal("0.249"), [f"item {n}", 'a,"b']]).fetchone()
        assert row == (1, f"item {n}"), row
    try:
        connection.execute("delete from t")
        raise AssertionError("it could write")
    except psycopg.errors.ReadOnlySqlTransaction:
        connection.rollback()
        connection.execute("set local time zone 'Asia/Tokyo'")
    assert str(connection.info.timezone) == "Asia/Tokyo"
    connection.commit()
    assert connection.execute("show timezone").fetchone() == ("UTC",)
    assert connection.execute("select %s::bytea", ["abcd"]).fetchone() == (b"abcd",)
    assert connection.execute("select count(*) from decant.public.t").fetchone() == (1000,)
    for sql, values in [("set search_path to dw, public", None), ("from t where id > %s", ["1.6"])]:
        try:
            connection.execute(sql, values)
            raise AssertionError(sql)
        except psycopg.DatabaseError:
            connection.rollback()
    assert sum(1 for _ in connection.cursor().stream("select * from dw.sales")) == 5000
    sql = "select column_name, data_type from information_schema.columns where table_name = %s order by 1"
    assert connection.execute(sql, ["t"]).fetchall() == [("id", "integer"), ("v", "integer")]
print("all passed")
