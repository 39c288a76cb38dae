import csv
import io

import numpy as np
import pytest

from hushbayes.base.text import csv_text


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("-1+1", "'-1+1"),
        ("  +A1", "'  +A1"),
        ("a;=1+1", "a;'=1+1"),
        ("\t=1+1", "\\t=1+1"),
        ("a\r\n=1", "a\\r\\n=1"),
        ('<script>, "[red]"', '<script>, "[red]"'),
        ("-1.5e-3", "-1.5e-3"),
        (-2.5, "-2.5"),
        (np.float64(-0.1), "-0.1"),
        (None, ""),
        (float("nan"), ""),
    ],
)
def test_a_spreadsheet_finds_no_formula_and_numbers_stay_numbers(given, read):
    assert list(csv.reader(io.StringIO(csv_text([[given, 1]])))) == [[read, "1"]]
