import bz2
import gzip
import lzma
import traceback
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushbayes import Dialect, HushbayesError, Schema
from hushbayes.data.delimited import _cells
from hushbayes.data.read import column_names, read_table

SCHEMA = Schema({"pay": {"bounds": [0, 5_000]}, "town": {"levels": ["Bonn", "Köln"]}, "ill": {"levels": ["no", "yes"]}})
CLEAN = "pay,town,ill\n1250.5,Bonn,yes\n30,Köln,no\n"
EXPECTED = [(1250.5, 0, 1), (30, 1, 0)]


def rows_of(table):
    rows = zip(*(column.tolist() for column in table.columns.values()), strict=True)
    return [row if usable else None for row, usable in zip(rows, table.usable, strict=True)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(content, schema=SCHEMA, **dialect):
        path = tmp_path_factory.getbasetemp() / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return rows_of(read_table(path, schema, Dialect(**dialect)))

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("30", "３０").replace("Bonn", "Ｂｏｎｎ"),
        gzip.compress(CLEAN.encode(), mtime=0),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")),
        "pay,town,ill,note\n1250.5,Bonn,yes,café\n30,KO\u0308LN,no,\n".encode().replace("é".encode(), b"\xe9"),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",\n")),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", " , ")),
        "Staff survey, 2024\n\n" + CLEAN,
        "sep=;\npay;town;ill\n1.250,5;Bonn;yes\n30;Köln;no\n",
        ' PAY ,Town,Ill\n"1,250.5", bonn ,TRUE\n3e1,KO\u0308LN,0.0\n',
        '"","pay","town","ill"\n"1","1 250,5","Bonn","Y"\n"2",30,"Köln","n"\n',
        'note,pay,town,ill\n"a ""b"",\n1,Bonn,no\nc",1250.5,Bonn,yes\nsay "hi",30,Köln,no\n',
        "x,x,,ill,town,pay\n,,,yes,Bonn,1250.5\n,,,no,Köln,30\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved) == EXPECTED


@pytest.mark.parametrize("cell", ["", "NA", "n/a", ".", "nan", "inf", "-inf", "1e999", "12kg", "1,2,3", "\0"])
def test_a_bad_cell_spoils_its_row_alone(read, cell):
    assert read(f'{CLEAN}"{cell}",Bonn,no\n7,"{cell}",no\n') == [*EXPECTED, None, None]


@pytest.mark.parametrize("line", [b"7,Bonn", b"7,Bonn,no,8", b"7,Bo\xff\x81nn,no", b",,", b'"7"7,Bonn,no'])
def test_a_ragged_or_damaged_row_spoils_itself_alone(read, line):
    header, rest = CLEAN.encode().split(b"\n", 1)
    assert read(b"\n".join([header, line, rest]), encoding="utf-8") == [None, *EXPECTED]


LINES = st.lists(st.sampled_from([*'",;\t\r.', '""', "1", "234", "Bonn", "no", "ö", "pay", "\0"]), max_size=9).map(
    "".join
)


@pytest.mark.slow
@settings(max_examples=200, deadline=None, derandomize=True)
@given(LINES, st.sampled_from([",", ";"]), st.sampled_from(["utf-8", "cp1252"]))
def test_no_row_changes_how_the_others_are_read(read, line, mark, encoding):
    others = ["pay,town,ill", "1.5,Köln,no", '"2",Bonn,"yes"']
    header, *rest = (row.replace(",", mark).encode() for row in others)
    with suppress(HushbayesError):
        rows = read(b"\n".join([header, line.encode(encoding), *rest]))
        assert rows[-2:] == [(1.5, 1, 0), (2, 0, 1)]
        assert len(rows) <= 3


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "is empty"),
        ("pay,town,ill\n", "no rows"),
        ("pai,town,ill\n1,Bonn,no\n", "Did you mean 'pai'"),
        ("pay,pay,town,ill\n1,2,Bonn,no\n", "both named 'pay'"),
        (",name,kind\n4321,Secret,ill\n", "no column 'pay'"),
        ("4321,Secret,ill\n", "no column 'pay'"),
        ("4321,Secret,no\n1,Bonn,no\n", "no header line"),
        ("pay,town,ill\n4321,Secret,no\n", "No cell of column 'town'"),
        ("pay,town,ill\n4321,Secret\n", "as many cells"),
        (CLEAN + '4321,"Secret,no\n1,Bonn,no\n', "Line 4 .* not closed"),
        (CLEAN + '4321,"Secret 5,no\n1,6",no\n1,7",no\n', "Line 4 .* not closed"),
        (CLEAN.encode("cp1252"), "Column 'town' is not UTF-8.*--encoding cp1252"),
        ("pay;town;ill\n4.321;Bonn;no\n", "--decimal"),
        ('pay,town,ill\n"4,321",Bonn,no\n"1,5",Bonn,no\n', "--decimal"),
        (CLEAN.encode("utf-16")[:-1], "damaged"),
        (gzip.compress(b"pay,town,ill\n4321,Secret,no\n", mtime=0)[:-9], "damaged"),
        (b"PAR1\x15 4321 Secret", "damaged"),
    ],
)
def test_a_stop_names_its_cause_and_quotes_no_cell(read, saved, message):
    with pytest.raises(HushbayesError, match=message) as caught:
        read(saved)
    shown = "".join(traceback.format_exception(caught.value, limit=0))
    assert "Secret" not in shown
    assert "4321" not in shown.replace(".", "").replace(",", "")


@pytest.mark.parametrize(
    ("start", "cell", "rest", "dialect"),
    [
        (b"\xef\xbb\xbf", b"\xe9", b"\xef\xbb\xbf1,a\n2,a\n", {}),
        (b"", b"\xe9", b"\xef\xbb\xbf1,a\n2,a\n", {"encoding": "utf-8-sig"}),
        (b"", b"\x810", b"1,a\n2,a\n", {"encoding": "gb18030"}),
    ],
)
def test_a_bad_byte_changes_no_other_row(read, start, cell, rest, dialect):
    clean, spoiled = (
        read(start + b"pay,note\n7," + c + b"\n" + rest, SCHEMA.only(["pay"]), **dialect) for c in (b"e", cell)
    )
    assert clean == spoiled


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text('", a', max_size=10), st.sampled_from(", "))
def test_the_quick_split_gives_a_record_the_cells_of_the_slow_one(record, separator):
    mark, needs_the_slow_one = f"\\x{ord(separator):02x}", f'"{separator}"'
    alone, beside = (_cells(pl.Series(lines), separator, mark)[0] for lines in ([record], [record, needs_the_slow_one]))
    assert alone.to_list() == beside.to_list()


def test_a_level_named_total_is_no_row_of_totals(read):
    assert read("kind\n" + "total\npartial\n" * 3 + "total\n", Schema({"kind": {"levels": ["partial", "total"]}}))[
        -1
    ] == (1,)


def test_a_row_of_empty_cells_is_a_row_whatever_the_separator(read):
    assert read("pay note\n \n1 a\n", SCHEMA.only(["pay"]), separator=" ") == [None, (1,)]


def test_a_row_is_not_taken_for_the_header_of_a_single_column(tmp_path):
    (tmp_path / "one.csv").write_text("diagnosis\nflu\nSecret; name\n")
    with pytest.raises(HushbayesError, match="may be a title"):
        column_names(tmp_path / "one.csv", Dialect())


def test_an_ambiguous_mark_is_settled_by_the_flag_or_the_bounds(read):
    saved, narrow = "pay;x\n4.321;0\n4,321;0\n", Schema({"pay": {"bounds": [0, 10]}})
    wide = SCHEMA.only(["pay"])
    assert read(saved, wide, decimal=",") == [(4321,), (4.321,)]
    assert read(saved, wide, decimal=".") == [(4.321,), (4321,)]
    assert read(saved, narrow) == [(4.321,), (4.321,)]


def test_a_cell_beyond_the_bounds_acts_as_the_bound(read):
    assert read("x\n1e9\n-3\n\n4\n", Schema({"x": {"bounds": [0, 10]}})) == [(10,), (0,), None, (4,)]


def test_levels_that_differ_only_in_case_stay_apart(read):
    assert read("g\nab\nAB\nAb\n", Schema({"g": {"levels": ["ab", "AB"]}})) == [(0,), (1,), None]


COLUMNS = {"pay": [1250.5, 30, None], "town": ["Bonn", "Köln", None], "ill": [True, False, None]}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS, dtype=object),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS | {"town": ["Bonn", "Köln", "\ud800"], "ill": ["yes", "no", ""]}, dtype=object),
        pd.DataFrame(COLUMNS).astype("category"),
        pd.DataFrame(COLUMNS | {"ill": [1.0, 0.0, np.nan], "pay": ["1250.5", 30, [1]]}, index=[5, 5, 0]),
        pl.DataFrame(COLUMNS, strict=False),
        pl.LazyFrame(COLUMNS, strict=False).cast({"town": pl.Categorical, "pay": pl.Float32, "ill": pl.Int8}),
    ],
)
def test_frames_read_like_files(frame):
    assert rows_of(read_table(frame, SCHEMA)) == [*EXPECTED, None]


def test_parquet_reads_like_csv(tmp_path):
    pl.DataFrame(COLUMNS, strict=False).write_parquet(tmp_path / "a[1].parquet")
    assert rows_of(read_table(tmp_path / "a[1].parquet", SCHEMA)) == [*EXPECTED, None]


def test_a_table_prints_no_cell():
    assert repr(read_table(pd.DataFrame(COLUMNS), SCHEMA)) == "Table()"
