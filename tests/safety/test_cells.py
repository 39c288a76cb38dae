"""Exact counts of cells stay on a terminal, noisy ones reach the release, and a spoiled table costs nothing."""

import json
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from safety_support import DECLARING, describe, fit, free_stop, patients, schema_with
from support import command

import hushbayes as hb

TABLE = patients()


def with_ages(value, share, table=TABLE):
    return table.assign(age=table.age.astype(object).mask(table.index % round(1 / share) == 0, value))


@pytest.mark.slow
@pytest.mark.parametrize("job", DECLARING.values(), ids=DECLARING)
@pytest.mark.parametrize("terminal", [True, False])
def test_exact_counts_go_to_a_terminal_alone(job, terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    job(with_ages(None, 0.1))
    told = capsys.readouterr().err
    assert told.count("left out 300 rows") == 1 if terminal else told == ""


@pytest.mark.parametrize("name", ["fit", "conjugate", "describe"])
def test_a_release_holds_noisy_shares_and_warns_of_clear_ones(name):
    table = patients(20_000)
    release = DECLARING[name](with_ages(None, 0.2, table).assign(age=lambda t: t.age.mask(t.index % 10 == 1, 95)))
    shares, noise = (release.diagnostics[key] for key in ("noisy shares of cells", "sd of the noise in those shares"))
    assert shares["age"] == pytest.approx({"unusable": 0.2, "clamped": 0.1}, abs=4 * noise)
    assert shares["age"] != {"unusable": 0.2, "clamped": 0.1}
    assert sum("By a noisy count" in warning and "'age'" in warning for warning in release.warnings) == 2
    assert not any("By a noisy count" in warning for warning in DECLARING[name](table).warnings)


@pytest.mark.slow
def test_with_a_unit_the_shares_are_of_people_in_whatever_chunks_they_lie(tmp_path):
    table = with_ages(None, 0.25).assign(who=TABLE.index % 600)  # every fourth person lacks all five ages
    (folder := tmp_path / "parts").mkdir()
    for number in range(5):
        table[600 * number : 600 * (number + 1)].to_csv(folder / f"{number}.csv", index=False)
    release = fit(folder, unit="who", epsilon=1e4)
    assert release.transcript[-1].tolist() == pytest.approx([600, 0, 150, 0], abs=1)


@pytest.mark.parametrize("job", DECLARING.values(), ids=DECLARING)
def test_every_entry_point_stops_at_a_spoiled_column(job, tmp_path):
    message = free_stop(partial(job, with_ages(999, 0.05)), tmp_path, "'age' lie far outside.*clamp = true")
    assert "150" not in message


@pytest.mark.parametrize(
    ("value", "share", "cause", "entry"),
    [
        (999, 0.01, "far outside", {"missing": [999]}),
        (99, 0.01, "far outside", {"missing": [99]}),
        (-1, 0.01, "far outside", {"missing": [-1]}),
        (150, 0.05, "far outside", {"clamp": True}),
        (92, 0.25, "lie outside", {"clamp": True}),
        ("<25", 0.05, "cannot be read", {"missing": ["<25"]}),
    ],
)
def test_the_schema_can_say_what_was_meant(value, share, cause, entry, tmp_path):
    table = with_ages(value, share)
    free_stop(partial(describe, table), tmp_path, cause)
    schema = hb.Schema.of(schema_with(age={"bounds": [18, 90], **entry}))
    (path := tmp_path / "schema.toml").write_text(schema.to_toml())
    assert describe(table, schema=path).schema == schema.only(["age"])


@pytest.mark.parametrize(("value", "share"), [(999, 0.001), ("<25", 0.005), (92, 0.1), (None, 0.5), ("NA", 0.5)])
def test_a_few_slips_and_any_share_of_blanks_pass(value, share):
    assert describe(with_ages(value, share))


def test_a_common_level_that_the_schema_lacks_is_a_stop(tmp_path):
    table = TABLE.assign(g=TABLE.g.mask(TABLE.index % 10 == 0, "c"))
    free_stop(partial(describe, table, columns="g"), tmp_path, "match none of its levels")
    for entry in ({"levels": ["a", "b", "(other)"]}, {"levels": ["a", "b"], "missing": ["c"]}):
        assert describe(table, columns="g", schema=schema_with(g=entry))


@pytest.mark.slow
def test_follow_up_past_its_bound_is_censoring_and_no_fault():
    times = pd.DataFrame({"t": np.random.default_rng(0).exponential(8, 3_000), "y": 1, "g": TABLE.g})
    release = fit(times, "Surv(t, y) ~ g", family="survival", schema=schema_with(t={"bounds": [0, 5]}))
    assert not any("clamped" in warning for warning in release.warnings)


@pytest.mark.parametrize("schema", [schema_with(), None], ids=["declared", "found"])
def test_a_table_with_no_complete_row_is_a_stop(schema, tmp_path):
    table = TABLE.assign(age=TABLE.age.where(TABLE.index % 2 == 0), y=TABLE.y.where(TABLE.index % 2 == 1))
    free_stop(partial(fit, table, schema=schema), tmp_path, "Next to no row")


@pytest.mark.parametrize("name", ["fit", "fit after a search", "conjugate", "describe"])
def test_a_cohort_of_nobody_and_of_one_person_stop_alike(name, tmp_path):
    table = TABLE.assign(age=TABLE.age.clip(upper=80))
    one = table.assign(age=table.age.mask(table.index == 7, 88))
    jobs = (partial(DECLARING[name], rows, where="age > 85") for rows in (table, one))
    assert len({free_stop(job, tmp_path, "cohort is empty") for job in jobs}) == 1
    assert DECLARING[name](table, where="age > 75")


def test_inspect_gives_exact_counts_and_the_commonest_faults(tmp_path, monkeypatch, capsys):
    ages = [*TABLE.age[:80], *[999] * 7, 91, *["<25"] * 5, "\x1b[2J", "", "NA", *[-9] * 4]
    pd.DataFrame({"age": ages, "g": ["a"] * 98 + ["c", ""]}).to_csv(data := tmp_path / "t.csv", index=False)
    schema = hb.Schema.of(schema_with(age={"bounds": [18, 90], "missing": [-9]})).only(["age", "g"])
    (path := tmp_path / "schema.toml").write_text(schema.to_toml())
    code, output, _ = command(monkeypatch, capsys, "inspect", data, "--schema", path, "--json")
    found = json.loads(output)
    assert (code, found["private"], found["rows"], found["complete"]) == (0, False, 100, 88)
    assert found["columns"]["age"] == {
        **{"usable": 88, "missing": 6, "unreadable": 6, "clamped": 8, "far": 7, "pooled": 0},
        "examples": {"unreadable": {"<25": 5, "\x1b[2J": 1}, "clamped": {"999": 7, "91": 1}},
    }
    assert found["columns"]["g"]["examples"] == {"unreadable": {"c": 1}}
    output = command(monkeypatch, capsys, "inspect", data, "--schema", path)[1]
    assert "NOT FOR PUBLICATION" in output
    assert "would stop" in output
    assert "\x1b" not in output
