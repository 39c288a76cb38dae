"""The first person of a table with no header line is never shown as its column names."""

import gzip
import io
import json
import traceback

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pytest
from support import command

import hushbayes as hb
from hushbayes.data.source import open_columns
from hushbayes.privacy.source import Source
from hushbayes.schema.dialect import Dialect

PEOPLE = [{"name": "Secret", "age": 44}, {"name": "Other", "age": 51}]
FORMS = ["csv", "folder", "xlsx", "parquet", "pandas", "polars", "lazy", "dask"]


def header_names(data):
    return Source(data).names()


def table(text, form, folder):
    """The CSV `text` as a user might hand it over."""
    (path := folder / "1.csv").write_text(text, encoding="utf-8")
    if form == "folder":
        (folder / "2.csv").write_text(text.replace("Secret", "Other"), encoding="utf-8")
        return folder
    if form == "xlsx":
        cells = pd.read_csv(path, header=None, dtype=str, keep_default_na=False)
        cells.to_excel(folder / "1.xlsx", header=False, index=False)
        return folder / "1.xlsx"
    if form == "parquet":
        pl.read_csv(path).write_parquet(folder / "1.parquet")
        return folder / "1.parquet"
    if form == "dask":
        return dd.from_pandas(pd.read_csv(path), npartitions=1)
    return {"csv": str, "pandas": pd.read_csv, "polars": pl.read_csv, "lazy": pl.scan_csv}[form](path)


def refusal(action, *arguments, **options):
    with pytest.raises(hb.HushbayesError) as caught:
        action(*arguments, **options)
    return "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize(
    "cell",
    [
        *["44", "1984", "1234567", "-0.5", "1e-5", "1,234.50", "12%", "<5", "$1,200", "12,50 €", "USD 40"],
        *["2020-03-01", "1/3/20", "1 March 2020", "Mar 1, 2020", "01MAR2020", "2020-03-01T10:00:00Z", "9:30 pm"],
        *["a@example.org", "+44 20 7946 0000", '{"a": 1}', "3f2504e0-4f89-11d3-9a0c-0305e82c3301"],
        *["NA", "N/A", "NULL", "yes", "FALSE"],
    ],
)
def test_one_name_that_is_a_cell_is_enough(cell):
    assert "Secret" not in refusal(header_names, pd.DataFrame(columns=["Secret", cell]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "text",
    [
        "Secret,44\nBo,51\n",
        "Secret,1,1,2\nBo,0,1,2\n",
        "Secret,1984,1985\nBo,1950,2001\n",
        "Secret,asthma\nBo,gout\nCy,asthma\n",
        "P0001,Secret\nP0002,gout\nP0003,asthma\n",
        "P1,Secret\nP2,gout\nP10,asthma\n",
        "Ann Secret,asthma\nBo O'Neil,gout\n",
        "Secret,y\nBo,n\n",
        "Secret,Leeds,Leeds\nBo,York,Hull\n",
        "Secret,44,pending\nBo,51,7\n",
    ],
)
def test_a_row_is_refused_and_never_quoted(text, form, tmp_path):
    data = table(text, form, tmp_path)
    message = refusal(header_names, data)
    assert "header line" in message
    assert "Secret" not in message + refusal(open_columns, data, ["y", "age"], Dialect())


@pytest.mark.parametrize("form", ["csv", "xlsx", "pandas", "dask"])
@pytest.mark.parametrize(
    "text",
    [
        "y,n,t,x\nyes,3,0.5,a\nno,4,1.5,b\n",
        "y,x\nyes,a\nno,b\n",
        "country,1999,2000\nPeru,745,2666\n",
        "item,1,2,3\na,1,2,3\n",
        "No,Na,colour\n1,140,red\n",
        "PA,NA\n31,12\n",
        "treatment,weight\ncontrol,4\ntreatment,5\n",
        "Full Name,Home Town\nAnn Example,New York\n",
        "Q1,ICD10\nA1,J45\nB2,M10\n",
        "sex,weight\nF,4\nsex,weight\nM,5\n",
    ],
)
def test_a_real_header_passes(text, form, tmp_path):
    assert header_names(table(text, form, tmp_path)) == text.split("\n")[0].split(",")


def test_the_numbers_that_pandas_gives_to_columns_pass():
    assert header_names(pd.read_csv(io.StringIO("1,0\n0,1\n"), header=None)) == ["0", "1"]


def test_a_search_of_all_columns_is_refused():
    data = pd.read_csv(io.StringIO("Secret,44\n" + "Bo,51\n" * 500))
    assert "Secret" not in refusal(hb.find_schema, data, epsilon=1)


@pytest.mark.parametrize(
    ("names", "wanted", "shown", "hidden"),
    [
        (["weight", "town"], ["weight", "zzz"], "The choices are 'weight', 'town'", None),
        (["income", "town"], ["incme"], "Did you mean 'income'", "town"),
        (["ex-smoker", "town"], ["smoker"], "header line", "ex-"),
        (["Page", "44"], ["age"], "header line", "Page"),
        (["Ann Secret", "smoker"], ["smoker", "age"], "header line", "Secret"),
    ],
)
def test_names_are_listed_only_from_a_sure_header(names, wanted, shown, hidden):
    message = refusal(open_columns, pd.DataFrame(columns=names), wanted, Dialect())
    assert shown in message
    assert hidden is None or hidden not in message


@pytest.mark.parametrize("wanted", [[], ["age"]])
@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(dict(enumerate(PEOPLE))).encode(),
        json.dumps(PEOPLE).encode("utf-8-sig"),
        gzip.compress(json.dumps(PEOPLE, indent=2).encode(), mtime=0),
        json.dumps({"people": PEOPLE}, indent=2).encode("utf-16"),
        b'[44,"Secret"]\n[51,"Other"]\n',
    ],
)
def test_json_is_named(saved, wanted, tmp_path):
    (path := tmp_path / "people.txt").write_bytes(saved)
    message = refusal(open_columns, path, wanted, Dialect())
    assert "JSON" in message
    assert "Secret" not in message


def test_names_in_brackets_are_not_json(tmp_path):
    assert header_names(table("[id],[age]\n1,44\n", "csv", tmp_path)) == ["[id]", "[age]"]


def test_the_command_prints_no_cell(tmp_path, monkeypatch, capsys):
    code, output, messages = command(monkeypatch, capsys, "schema", table("Secret,4321\nBo,1\n", "csv", tmp_path))
    assert code == 2
    assert "Secret" not in output + messages
