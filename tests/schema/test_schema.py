import json
import math
from datetime import date

import numpy as np
import pytest

import hushbayes as hb
from hushbayes.privacy.budget import Budget
from hushbayes.schema.schema import Found


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"bounds": [90, 18]}, "reversed"),
        ({"bounds": [1, 1]}, "no room"),
        ({"bounds": [0, math.inf]}, "finite"),
        ({"bounds": [0, math.nan]}, "finite"),
        ({"bounds": ["0", "1"]}, "finite numbers"),
        ({"bounds": [0, 1, 2]}, "two numbers"),
        ({"bound": [0, 1]}, "Did you mean 'bounds'"),
        ({"bounds": [0, 1], "levels": [0, 1]}, "exactly one"),
        ({"levels": "ab"}, "must be a list"),
        ({"levels": {"a", "b"}}, "must be a list"),
        ({"levels": ["a"]}, "2 to 10,000 levels"),
        ({"levels": ["a", "a "]}, "twice"),
        ({"levels": [1, 1.0]}, "twice"),
        ({"levels": ["a", ""]}, "a level is"),
        ([0, 1], "write {"),
        ({"levels": range(10**15)}, "2 to 10,000 levels"),
        ({"levels": {"a": range(10**15), "b": -1}}, "more than 200,000"),
        ({"levels": {"a": [1, 2], "b": 2.0}}, "twice"),
        ({"levels": [1, 2], "missing": [2]}, "twice"),
        ({"levels": {"a": [], "b": 2}}, "is empty"),
        ({"levels": ["low", "high"], "groups": {"hihg": [1]}}, "Did you mean 'high'"),
        ({"levels": [1, 2], "groups": [1]}, "groups is a table"),
        ({"levels": [1, 2], "labels": ["a", "b"]}, "male = 1"),
        ({"bounds": [0, 1], "groups": {}}, "cut()"),
        ({"bounds": [0, 1], "label": 3}, "label is"),
        ({"bounds": [0, 1], "missing": [None]}, "missing has None"),
        ({"bounds": [0, 1], "format": "%Y"}, "bounds are dates"),
        ({"bounds": ["2020-01-01", 5]}, "two dates"),
        ({"bounds": ["2020-01-01", "2020-02-30"]}, "not a date"),
        ({"bounds": ["2021-01-01", "2020-01-01"]}, "[2021-01-01, 2020-01-01] are reversed"),
        ({"bounds": ["2020-01-01", "2021-01-01"], "format": "dd/mm/yyyy"}, "%d/%m/%Y"),
        ({"bounds": ["2020-01-01", "2021-01-01"], "format": "%d/%M/%Y"}, "%d/%m/%Y"),
        ({"bounds": ["1900-01-01", "2021-01-01"], "format": "%d/%m/%y"}, "century"),
    ],
)
def test_a_bad_entry_is_named(entry, message):
    with pytest.raises(hb.HushbayesError, match="column 'age'") as caught:
        hb.Schema({"age": entry})
    assert message in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_file_reads_as_any_editor_saves_it(tmp_path, encoding):
    path = tmp_path / "schema.toml"
    path.write_bytes('[columns]\r\n"größe" = { bounds = [0, 3] }\r\n'.encode(encoding))
    assert hb.Schema.of(path).to_dict() == {"columns": {"größe": {"bounds": [0, 3]}}}


def test_numpy_values_become_plain_ones():
    schema = hb.Schema({"g": {"levels": np.arange(2)}, "x": {"bounds": np.array([0, 5])}})
    assert repr(schema.to_dict()) == "{'columns': {'g': {'levels': [0, 1]}, 'x': {'bounds': [0.0, 5.0]}}}"


@pytest.mark.parametrize("epsilon", [0, -1, math.nan, math.inf, True, "1", 1e-9])
def test_a_bad_epsilon_is_refused(epsilon):
    with pytest.raises(hb.HushbayesError, match="epsilon"):
        Budget(epsilon)


@pytest.mark.parametrize("delta", [0, 1, -1e-6, math.nan, None])
def test_a_bad_delta_is_refused(delta):
    with pytest.raises(hb.HushbayesError, match="delta"):
        Budget(1, delta)


RICH = {
    "age": {"bounds": [18, 90], "missing": [999, "unknown"], "label": "Age, in 'years'"},
    "born": {"bounds": [date(1930, 1, 1), "2010-12-31"], "format": "%d/%m/%y %H:%M", "missing": [date(1900, 1, 1)]},
    "sex": {"levels": {"male": 1, "female": [2, "F"], "(missing)": []}, "missing": 9},
    '<script> "=1+1" \\ \x1b[red] \U000e0001': {"levels": [True, 1e-7, "a\nb", "(other)"], "groups": {"a\nb": ["'''"]}},
}
RECEIPT = {"private": True, "epsilon": 0.1, "delta": 1e-7, "neighbours": "replace", "unit": "row"}
FOUND = Found(("age", "sex"), RECEIPT | {"rows": None, "note": "''' é \x7f"})


def test_a_schema_survives_its_dict_its_json_and_its_toml(tmp_path):
    schema = hb.Schema(RICH, (FOUND,))
    (tmp_path / "s.toml").write_text(schema.to_toml(), encoding="utf-8")
    for stored in (schema.to_dict(), json.loads(json.dumps(schema.to_dict(), sort_keys=True)), tmp_path / "s.toml"):
        assert hb.Schema.of(stored) == schema
    assert len(set(schema.columns.values())) == 4
    assert schema["sex"].levels == ("male", "female", "(missing)")
    assert (schema["born"].lower, schema["born"].format) == (-14610, "%d/%m/%y")
    assert schema.to_toml().replace("\n", "").isprintable()


def test_a_receipt_follows_its_columns():
    schema = hb.Schema(RICH, (FOUND,))
    assert schema.only(["born"]).found == ()
    declared = hb.Schema({"age": {"bounds": [0, 1]}})
    merged = declared.merged(schema)
    assert merged["age"] == declared["age"]
    assert merged.found == (Found(("sex",), FOUND.receipt),)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"format_version": 2, "variables": {}}, "newer hushbayes"),
        ({"format_version": "1", "columns": {}}, "whole number"),
        ({"columns": {}, "found": [{"columns": ["a"], "receipt": "{"}]}, "damaged"),
        ({"columns": {}, "found": 3}, "damaged"),
        ({"columns": {}, "found": [{"columns": ["a"], "receipt": {"epsilon": 1}}]}, "damaged"),
        ({"columns": {}, "found": [{"columns": ["a"], "receipt": RECEIPT | {"delta": math.nan}}]}, "damaged"),
        ({"columns": dict.fromkeys(range(20_001))}, "at most 20,000 columns"),
    ],
)
def test_a_schema_that_cannot_be_read_whole_is_refused(stored, message):
    with pytest.raises(hb.HushbayesError, match=message):
        hb.Schema.of(stored)
