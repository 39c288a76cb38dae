from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hushbayes import Dialect, HushbayesError, Schema
from hushbayes.data.read import read_table, type_partition
from hushbayes.schema.schema import Categorical, Date, date_of


def read(cells, entry, reader=read_table):
    """Each cell as a number, a date or a level's text; None where its row is unusable."""
    schema = Schema({"v": entry})
    frame = pd.DataFrame({"v": cells}) if isinstance(cells, pd.Series) else pl.DataFrame({"v": cells})
    table, column = reader(frame, schema, Dialect()), schema["v"]
    show = (
        column.labels.__getitem__ if isinstance(column, Categorical) else date_of if isinstance(column, Date) else float
    )
    return [show(value) if usable else None for value, usable in zip(table.columns["v"], table.usable, strict=True)]


@pytest.mark.parametrize(
    "cells",
    [
        [40, 999, 998, -9],
        [40.0, 99.9, 998, -9],
        pl.Series([40, 99.9, 998, -9], dtype=pl.Float32),
        ["40", "999.0", "998", "-9,0"],
    ],
)
def test_a_missing_code_is_not_clamped(cells):
    assert read(cells, {"bounds": [18, 90], "missing": [999, 99.9, "-9"]}) == [40, None, 90, None]


CELLS = ["yes", "0", None, " NA ", ".", "9.0", "maybe", "(missing)"]


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ([], [None] * 6),
        (["(missing)"], ["(missing)"] * 4 + [None, "(missing)"]),
        (["(other)"], [None] * 4 + ["(other)"] * 2),
        (["(other)", "(missing)"], ["(missing)"] * 4 + ["(other)", "(missing)"]),
    ],
)
def test_missing_and_undeclared_cells_may_have_levels_of_their_own(extra, expected):
    assert read(CELLS, {"levels": ["no", "yes", *extra], "missing": [9]}) == ["yes", "no", *expected]


def test_a_full_stop_or_invisible_padding_does_not_count():
    assert read(["Yes.", "false.", "no\0\0", "\u200byes", "."], {"levels": ["no", "yes"]}) == [
        "yes",
        "no",
        "no",
        "yes",
        None,
    ]
    assert read(["true.", "No."], {"bounds": [0, 1]}) == [1, 0]
    assert read(["st.", "st"], {"levels": ["st", "st."]}) == ["st.", "st"]


def test_a_declared_level_is_never_taken_for_missing():
    assert read(["NA", "n/a"], {"levels": ["NA", "ZA", "(missing)"]}) == ["NA", "(missing)"]


def test_a_ragged_or_empty_row_is_not_a_missing_cell(tmp_path):
    (tmp_path / "t.csv").write_text("v,w\na,1\n,1\na\nz,1\n,\n")
    table = read_table(tmp_path / "t.csv", Schema({"v": {"levels": ["a", "(missing)"]}}))
    assert table.usable.tolist() == [True, True, False, False, False]
    assert ["left out 2 rows" in table.notices[0], "left out 1 row " in table.notices[1]] == [True, True]


def test_whether_anyone_has_a_rare_level_does_not_decide_whether_the_run_stops():
    frame = pl.DataFrame({"v": ["x", None]})
    table = read_table(frame, Schema({"v": {"levels": ["rare", "(other)", "(missing)"]}}))
    assert table.usable.all()
    assert "no cell is one of its named levels" in table.notices[0]
    with pytest.raises(HushbayesError, match="No cell of column 'v'"):
        read(["x", None], {"levels": ["a", "b", "(missing)"]})


@pytest.mark.parametrize("kind", [pl.Int8, pl.Float32, pl.String, pl.Decimal(5, 2)], ids=str)
@pytest.mark.parametrize("many", [[], list(range(20, 40))], ids=["few", "many"])
def test_groups_name_and_pool_codes(kind, many):
    cells, entry = pl.Series([1, 2, 3, 0, None]).cast(kind), {"levels": {"yes": 1, "no": [2, 3, *many]}}
    assert read(cells, entry) == ["yes", "no", "no", None, None]


def test_a_group_takes_its_own_name_unless_that_is_a_number():
    assert read(["White", "asian", "rest"], {"levels": ["white", "rest"], "groups": {"rest": ["Asian"]}}) == [
        "white",
        "rest",
        "rest",
    ]
    assert read([0, 1, 2], {"levels": [0, 1], "groups": {"0": 1, "1": 2}}) == [None, "0", "1"]


YEARS, DAY = {"bounds": ["1935-01-01", "2030-12-31"]}, date(1961, 2, 3)
LATE = datetime(1961, 2, 3, 23, 30)


@pytest.mark.parametrize(
    "cells",
    [
        ["1961-02-03", " 1961/2/3", "19610203", "1961-02-03T23:30:00.5-05:00", "1961-02-03 11:30 PM"],
        ["3 Feb 1961", "03feb1961", "03-FEB-1961", "February 3, 1961", "03FEB1961:23:30:00"],
        [19610203],
        [19610203.0],
        [DAY],
        [LATE],
        pl.Series([LATE]).dt.replace_time_zone("America/New_York"),
        pd.Series([LATE], dtype="datetime64[s]"),
        pd.Series([LATE]).dt.tz_localize("America/New_York"),
        pd.Series([LATE], dtype="timestamp[ms][pyarrow]"),
        pd.Series([DAY], dtype="date32[pyarrow]"),
        pd.Series([DAY, LATE, pd.Timestamp(LATE), "1961-02-03"], dtype=object),
        pd.Series([LATE], dtype="category"),
    ],
)
def test_a_date_is_the_day_on_its_own_clock(cells):
    assert read(cells, YEARS) == [DAY] * len(cells)


@pytest.mark.parametrize(
    ("form", "cell"),
    [
        ("%d/%m/%Y", "3/2/1961 10:00"),
        ("%m/%d/%y", "02/03/61"),
        ("%d%m%Y", "3021961"),
        ("%d-%b-%y", "03-Feb-61"),
        ("excel", "22315.9"),
    ],
)
def test_a_declared_format_is_read_beside_iso(form, cell):
    assert read([cell, "1961-02-03"], YEARS | {"format": form}) == [DAY, DAY]


def test_a_bad_date_spoils_its_row_and_a_far_one_is_clamped():
    cells = ["1961-02-30", "9999-12-31", "00/00/0000", "44000", None, "1800-01-01"]
    assert read(cells, YEARS | {"missing": ["9999-12-31", "00/00/0000"]}) == [None] * 5 + [date(1935, 1, 1)]
    assert read([DAY, date(9999, 12, 31), None], YEARS | {"missing": [date(9999, 12, 31)]}) == [DAY, None, None]


@pytest.mark.parametrize("form", [{}, {"format": "%m/%d/%Y"}])
def test_the_order_of_day_and_month_is_never_guessed(form):
    cells = ["03/02/1961", "25/12/1961"]
    with pytest.raises(HushbayesError, match="never guessed"):
        read(cells, YEARS | form)
    assert read(cells, YEARS | form, type_partition)[0] == read(cells[:1], YEARS | form, type_partition)[0]


def test_one_slip_among_dates_does_not_stop_the_run():
    assert read(["03/02/1961"] * 30 + ["02/13/1961"], YEARS | {"format": "%d/%m/%Y"}) == [DAY] * 30 + [None]


def test_bounds_never_turn_a_thousands_comma_into_a_decimal_one():
    assert read(["250,000", "50,000"], {"bounds": [0, 200_000]}) == [200_000, 50_000]


@pytest.mark.parametrize(("cells", "upper"), [(["1,234", "2,500"], 10), (["1.234", "1.234,5"], 5_000)])
def test_signs_of_a_decimal_comma_where_the_point_is_usual_stop_the_run(cells, upper):
    with pytest.raises(HushbayesError, match="--decimal"):
        read(cells, {"bounds": [0, upper]})


def test_short_cuts_give_each_cell_what_it_gets_alone():
    cells = ["1,5", "1.5", " 2 ", "1,234", "1.234", "0,125", "1e1", "1,5e1", ",5", "1,2,3", "yes", "", None, "1 234,5"]
    for entry in ({"bounds": [0, 1]}, {"bounds": [-5, 2_000]}, {"levels": [1.5, 2, "(other)"]}):
        alone = [read(pl.Series([cell], dtype=pl.String), entry, type_partition)[0] for cell in cells]
        assert read(cells, entry, type_partition) == alone
    np.testing.assert_array_equal(
        read(cells[:9], {"bounds": [-5, 2_000]}, type_partition), [1.5, 1.5, 2, 1234, 1.234, 0.125, 10, 15, 0.5]
    )


@pytest.mark.parametrize("levels", [["no", "yes"], ["yes", "no", "(other)"], [False, True], [0, 1]])
@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        ([1] * 99 + [2], "1 and 2"),
        (["1", "2.0", "2", "0"], "1 and 2"),
        ([0, 0, -1], "0 and -1"),
        ([1.0, -1.0], "1 and -1"),
    ],
)
def test_which_code_means_yes_is_never_guessed(cells, codes, levels):
    with pytest.raises(HushbayesError, match=f"coded {codes}"):
        read(cells, {"levels": levels})


@pytest.mark.parametrize(
    ("cells", "entry", "expected"),
    [
        ([1, 2], {"levels": {"no": 2, "yes": 1}}, ["yes", "no"]),
        ([1, 2], {"levels": ["no", "yes"], "missing": [2]}, ["yes", None]),
        ([0, 1, 2, -1], {"levels": ["no", "yes"]}, ["no", "yes", None, None]),
        ([1, 2], {"levels": [0, 1, "(other)"]}, ["1", "(other)"]),
    ],
)
def test_codes_that_are_named_or_stray_do_not_stop_the_run(cells, entry, expected):
    assert read(cells, entry) == expected


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime("ms"), pl.Datetime("us", "Europe/Paris")])
@pytest.mark.parametrize("entry", [{"bounds": ["1970-01-01", "2030-01-01"]}, {"levels": ["1970-01-01", "(other)"]}])
def test_a_date_of_infinity_spoils_its_row_alone(kind, entry):
    far = 2**31 - 1 if kind == pl.Date else 2**63 - 1
    cells = pl.Series([0, far, -far, None]).cast(kind)
    for frame in (cells.to_frame("v"), cells.to_frame("v").lazy()):
        assert read_table(frame, Schema({"v": entry})).usable.tolist() == [True, False, False, False]


@pytest.mark.parametrize("kind", [object, "category"])
def test_the_decimal_mark_applies_to_a_frames_text_alone(kind):
    frame = pd.DataFrame({"v": pd.Series([1.234, "1.234", "2,5", Decimal("3.500"), 4.0], dtype=kind)})
    table = read_table(frame, Schema({"v": {"bounds": [0, 5_000]}}), Dialect(decimal=","))
    assert table.columns["v"].tolist() == [1.234, 1234, 2.5, 3.5, 4]


def test_text_with_a_nul_changes_no_other_row():
    cells = pd.Series(["yes\0z", "yes", None], dtype="string[python]")
    assert read(cells, {"levels": ["no", "yes"]}) == [None, "yes", None]
