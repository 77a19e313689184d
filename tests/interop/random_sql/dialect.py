"""Where the two engines get different text. These are all the differences that the test allows.

A statement is written once, with `«Grebe's text¦DuckDB's text»` at these places. Besides, ORDER BY
always says where NULL goes, and no divisor is zero, for which DuckDB gives NULL and Grebe an error.
"""

import re

CHOICE = re.compile("«([^«¦»]*)¦([^«¦»]*)»")

# `/` of two integers is an integer in Grebe.
INTEGER_DIVISION = "«/¦//»"


def exact(grebe_type):
    """DuckDB computes extreme values in 128 bits, and so gives the true result where Grebe may
    only give that or an overflow."""
    return f"«{grebe_type}¦HUGEINT»"


def truncated(number):
    """A cast to an integer drops the fraction in Grebe, as in Spark. DuckDB rounds."""
    return f"CAST(«¦trunc»({number}) AS BIGINT)"


def days(count):
    """DuckDB adds only an INT to a date."""
    return f"CAST({count} AS INT)"


def with_total_of_nothing(clauses):
    """A total over all rows is one row, even if there are none. In a correlated subquery, DuckDB
    may lose that row unless something is counted."""
    return f"{clauses}«¦ {'AND' if ' HAVING ' in clauses else 'HAVING'} count(*) >= 0»"


def for_grebe(sql):
    return CHOICE.sub(r"\1", sql)


def for_duckdb(sql):
    return CHOICE.sub(r"\2", sql)
