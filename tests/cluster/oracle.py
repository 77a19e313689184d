"""DuckDB as the judge of a query's answer."""

from decimal import Decimal

import duckdb
import pytest


def open_duckdb():
    """It fetches no extension."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=offline)


def assert_same_answer(connection, duck, sql, *, in_order):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        found = cursor.fetchall()
    expected = duck.execute(sql).fetchall()
    if not in_order:
        found, expected = (sorted(rows, key=repr) for rows in (found, expected))
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        for our, their in zip(ours, theirs, strict=True):
            if isinstance(our, Decimal) and isinstance(their, float):
                # DuckDB divides decimals as floats. Grebe gives a decimal, cut at its scale.
                last_digit = 10.0 ** our.as_tuple().exponent
                assert float(our) == pytest.approx(their, rel=1e-12, abs=last_digit), (ours, theirs)
            elif isinstance(their, float):
                assert our == pytest.approx(their, rel=1e-12), (ours, theirs)
            else:
                assert our == their, (ours, theirs)
    return len(expected)
