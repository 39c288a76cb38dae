"""The ledger: exact sums, both kinds of filter, and a file that outlasts races, kills and a failing disk."""

import functools
import json
import math
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import ROOT, command, fit, simulate

import hushbayes as hb
from hushbayes.privacy import ledger as book
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.plans import GaussianPlan
from hushbayes.privacy.rng import Entropy

REPLACE = Neighbours.REPLACE
TABLE = simulate("gaussian", 2_000, 0)[0]
PROVED = ROOT / "tests" / "programs" / "proved"
COINS = pl.DataFrame({"x": ["yes", "no"] * 50})


@pytest.fixture
def make(tmp_path):
    return functools.partial(hb.Ledger.create, tmp_path / "ledger.db", epsilon=1)


def spend(ledger, cost):
    Booking(ledger, "a test", cost, True).charge(cost)


def gaussian(epsilon, delta=1e-6):
    return GaussianPlan(Budget(epsilon, delta)).charge


def sql(ledger, statement):
    with closing(sqlite3.connect(ledger, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def stress(kind, ledger):
    script = Path(__file__).with_name("ledger_stress.py")
    return json.loads(subprocess.run([sys.executable, script, kind, ledger], capture_output=True, check=True).stdout)


@pytest.mark.parametrize(("total", "epsilons"), [(1, [0.1] * 10), (0.3, [0.1, 0.2]), (0.7, [0.1] * 7)])
def test_decimals_add_exactly(make, total, epsilons):
    ledger = make(epsilon=total, delta=float(f"{len(epsilons)}e-6"))
    for epsilon in epsilons:
        spend(ledger, gaussian(epsilon))
    assert ledger.balance()["left"] == {"epsilon": 0, "delta": 0}
    with pytest.raises(hb.BudgetError, match="only epsilon = 0, delta = 0 left"):
        spend(ledger, Charge(1e-300, 0, REPLACE))


@pytest.mark.parametrize("cost", [Charge(math.nextafter(0.4, 1), 0, REPLACE), Charge(0.1, 9.0000001e-6, REPLACE)])
def test_the_least_overspend_is_refused_with_what_is_left(make, cost):
    spend(ledger := make(), gaussian(0.6))
    with pytest.raises(hb.BudgetError, match=r"only epsilon = 0\.4, delta = 9e-06 left"):
        spend(ledger, cost)
    assert len(ledger.history()) == 1


def test_eight_racing_processes_get_exactly_the_total(make):
    assert stress("race", ledger := make()) == {"codes": [0] * 8, "granted": 100}
    assert (ledger.balance()["charges"], ledger.balance()["left"]["epsilon"]) == (100, 0)
    assert len({entry["purpose"] for entry in ledger.history()}) > 1


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_it_readable_and_never_under_charged(make):
    rounds = stress("kills", ledger := make(epsilon=1e5))
    assert all(returned <= on_disk <= returned + 1 for returned, on_disk, _ in rounds)
    assert any(torn for _, _, torn in rounds)
    assert sql(ledger, "PRAGMA integrity_check") == [("ok",)]


@contextmanager
def disk():
    """Yields a function that lets no file grow past a size, which binds root too."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_fills_at_any_byte_takes_a_charge_whole_or_not_at_all(make):
    ledger, cost, taken = make(), gaussian(0.01, 1e-9), []
    account = Booking(ledger, "long " * 4_000, cost, True)
    for size in range(0, 64_000, 2_500):
        try:
            with disk() as limit:
                limit(size)
                account.charge(cost)
            taken.append(size)
        except hb.HushbayesError as error:
            assert "disk is full" in str(error)  # noqa: PT017
        assert ledger.balance()["charges"] == len(taken)
    assert 0 < len(taken) < 5
    assert sql(ledger, "PRAGMA integrity_check") == [("ok",)]


def test_no_noise_is_drawn_if_the_disk_fills_just_before_the_charge(make, monkeypatch):
    ledger = make()
    monkeypatch.setattr(Entropy, "normal", lambda *_: pytest.fail("noise was drawn"))
    with disk() as limit:
        monkeypatch.setattr("hushbayes.privacy.custodian.Custodian.tell", lambda *_: limit(0))
        with pytest.raises(hb.HushbayesError, match="disk is full"):
            fit(TABLE, ledger=ledger)
    assert ledger.history() == []


def test_a_release_survives_a_failure_to_file_its_receipt(make, monkeypatch, capsys):
    ledger, file = make(), book.file

    def on_a_full_disk(*arguments):
        with disk() as limit:
            limit(0)
            file(*arguments)

    monkeypatch.setattr("hushbayes.privacy.ledger.file", on_a_full_disk)
    assert len(fit(TABLE, ledger=ledger).summary()) == 5
    assert "The charge stands" in capsys.readouterr().err
    assert [(entry["charged"]["epsilon"], entry["receipt"]) for entry in ledger.history()] == [(1, None)]


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o555, 0o666), (0o777, 0o444)])
def test_a_read_only_ledger_can_be_read_and_refuses_before_any_row_is(folder_mode, file_mode):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:  # not pytest's, which another user cannot enter
        spend(ledger := hb.Ledger.create(Path(folder, "ledger.db"), epsilon=1), gaussian(0.5))
        Path(ledger).chmod(file_mode)
        Path(folder).chmod(folder_mode)
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            with pytest.raises(hb.HushbayesError, match="read-only"):
                Booking(ledger, "", Charge(0.1, 0, REPLACE), True)
            assert ledger.balance()["left"]["epsilon"] == 0.5
        finally:
            os.seteuid(user)


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize(("zcdp", "releases"), [(False, 7), (True, 1), (True, 7)])
def test_a_split_pays_for_that_many_releases_and_wastes_little(make, zcdp, releases, pure):
    spend(ledger := make(zcdp=zcdp), gaussian(0.3))
    each = ledger.split(releases, pure=pure)
    for _ in range(releases):
        spend(ledger, Charge.pure(each["epsilon"], REPLACE) if pure else gaussian(**each))
    with pytest.raises(hb.BudgetError):
        spend(ledger, Charge.pure(each["epsilon"] / 8, REPLACE))


@pytest.mark.parametrize("epsilon", [1e-3, 1, 1e3])
def test_a_zcdp_total_is_within_the_promise_and_close_to_it(make, epsilon):
    terms = make(epsilon=epsilon, zcdp=True).terms
    as_one_gaussian = gdp.epsilon_of(math.sqrt(2 * terms.rho), terms.delta - terms.allowance)
    assert 0.7 * epsilon < as_one_gaussian <= epsilon


def test_ten_gaussian_releases_need_a_third_of_the_noise_under_zcdp(make):
    ledger = make(zcdp=True)
    noises = [fit(TABLE, **each).receipt.accountant["plan"][0]["mu"] for each in ({"epsilon": 0.1}, ledger.split(10))]
    assert noises[0] / noises[1] == pytest.approx(ledger.zcdp_noise(), rel=1e-3)
    assert 0.33 < ledger.zcdp_noise() < 0.36


def test_a_threshold_is_paid_from_the_allowance_alone(make):
    ledger, cost = make(zcdp=True), Charge(0.1, 1e-6, REPLACE, rho=1e-4, extra_delta=5e-7)
    spend(ledger, cost)
    spend(ledger, cost)
    with pytest.raises(hb.BudgetError, match="allowance"):
        spend(ledger, cost)
    spend(ledger, gaussian(0.1))


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ({"epsilon": 0.9}, {}, "only epsilon = 0.9"),
        ({"delta": 0}, {}, "only pure releases"),
        ({"epsilon": 1e-6, "zcdp": True}, {}, "too little"),
        ({"neighbours": "add-remove"}, {}, "ask for add-remove"),
        ({"unit": "id"}, {}, "Give 'id' as --unit"),
        ({"zcdp": True}, {"method": "barker"}, "proved rho"),
        ({"zcdp": True}, {"method": "vi"}, "proved rho"),
    ],
)
def test_a_fit_that_the_ledger_cannot_take_is_refused_before_rows_are_read(make, monkeypatch, terms, options, message):
    monkeypatch.delattr("hushbayes.privacy.session.Session.read")
    with pytest.raises(hb.HushbayesError, match=message):
        fit(TABLE, ledger=make(**terms), **options)


@pytest.mark.slow
@pytest.mark.parametrize("is_named", [True, False])
def test_sampled_training_does_not_take_many_times_its_epsilon_from_a_zcdp_ledger(make, is_named, monkeypatch):
    ledger = make(zcdp=True)
    monkeypatch.setenv("HUSHBAYES_LEDGER", "" if is_named else os.fspath(ledger))
    options = {"epsilon": 0.1, "steps": 5, "rows": 1_000, "ledger": ledger if is_named else None}
    with pytest.raises(hb.BudgetError, match="sampling"):
        hb.train(lambda p, x: (p - x) ** 2, 0.0, np.zeros(1_000), **options)
    assert ledger.history() == []


def test_it_holds_the_receipt_and_no_cell_and_marks_a_seeded_run(make):
    ledger, table = make(), TABLE.assign(x=TABLE.x.where(TABLE.index > 0, 12.3456789))
    releases = [fit(table, epsilon=0.5, ledger=ledger, insecure_seed=None)]
    assert ledger.balance()["private"]
    releases.append(fit(table, epsilon=0.5, ledger=os.fspath(ledger), insecure_seed=987654321))
    assert [hb.Receipt.from_dict(entry["receipt"]).mechanisms for entry in ledger.history()] == [
        release.receipt.mechanisms for release in releases
    ]
    assert [entry["private"] for entry in ledger.history()] == [True, False]
    assert not ledger.balance()["private"]
    assert not any(secret in Path(ledger).read_bytes() for secret in (b"12.345678", b"987654321"))


def test_a_program_is_charged_its_proved_grade(make):
    def run(grade, body, ledger):
        text = (PROVED / "count_replace.hush").read_text().replace("dp(eps)", grade).replace("laplace (1 / eps)", body)
        return hb.run(text, COINS, columns="x", arguments={"eps": 1}, ledger=ledger)

    ledger = make(zcdp=True)
    run("dp(0.1)", "laplace 10", ledger)
    run("zcdp(0.005)", "gaussian 10", ledger)
    assert [entry["charged"]["rho"] for entry in ledger.history() if entry["receipt"]] == [0.005, 0.005]
    for grade, body in [("dp(0.1, 0.000001)", "laplace 10"), ("rdp(alpha / 200)", "gaussian 10")]:
        with pytest.raises(hb.BudgetError, match="proved rho"):
            run(grade, body, ledger)
    with pytest.raises(hb.HushbayesError, match="ask for replace"):
        hb.run(PROVED / "count_add_remove.hush", "unread.csv", columns="x", arguments={"eps": 1}, ledger=ledger)


def test_a_file_that_is_not_this_versions_ledger_is_refused_and_left_alone(make, tmp_path):
    ledger = make()
    spend(ledger, gaussian(0.5))
    (tmp_path / "data.csv").write_text("age\n40\n")
    (tmp_path / "cut.db").write_bytes(Path(ledger).read_bytes()[:9_000])
    sql(tmp_path / "other.db", "CREATE TABLE charges (x)")
    with pytest.raises(sqlite3.IntegrityError):
        sql(ledger, "DELETE FROM charges")
    sql(ledger, f"PRAGMA user_version = {book.FORMAT_VERSION + 1}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        with pytest.raises(hb.HushbayesError, match="newer hushbayes" if path == Path(ledger) else "not a hushbayes"):
            spend(path, gaussian(0.1))
        with pytest.raises(hb.HushbayesError, match="never overwritten"):
            hb.Ledger.create(path, epsilon=9)
    with pytest.raises(hb.HushbayesError, match=r"Did you mean .*ledger\.db.* `hushbayes budget init`"):
        hb.Ledger(tmp_path / "leger.db")
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "terms",
    [{"epsilon": math.nan}, {"delta": -1}, {"delta": 0, "zcdp": True}, {"allowance": 1e-6}, {"unit": " "}]
    + [{"zcdp": True, "allowance": allowance} for allowance in (1e-5, -1e-6)],
)
def test_bad_terms_leave_no_file(make, tmp_path, terms):
    with pytest.raises(hb.HushbayesError):
        make(**terms)
    assert not any(tmp_path.iterdir())


def test_the_commands_print_names_as_text_and_agree_with_python(tmp_path, monkeypatch, capsys):
    run, path = functools.partial(command, monkeypatch, capsys, "budget"), tmp_path / "odd ?#% name" / "l.db"
    assert "0.35 of the noise" in run("init", path, "--epsilon", 1, "--unit", "[red]'\x1b")[1]
    cost = Charge(0.2, 0, REPLACE, "[RED]'\x1b")
    Booking(path, "'); DROP TABLE charges; \x1b[2J\udcff", cost, False).charge(cost)
    shown, history = run("show", path, "--releases", 4)[1], run("history", path)[1]
    assert "--epsilon 0.2 --delta 2.5e-06" in shown
    assert "[NOT PRIVATE]  [no receipt]  '); DROP TABLE charges; \\x1b[2J" in history
    assert "\x1b" not in shown + history
    assert json.loads(run("show", path, "--json")[1]).items() >= hb.Ledger(path).balance().items()
    assert json.loads(run("history", path, "--json")[1]) == {"history": hb.Ledger(path).history()}
    assert run("show", path, "--releases", 0)[0] == run("init", path, "--epsilon", 1)[0] == 2


def test_a_named_ledger_is_not_charged_for_a_program_that_the_default_one_refuses(make, tmp_path, monkeypatch):
    named = make(epsilon=5)
    monkeypatch.setenv("HUSHBAYES_LEDGER", os.fspath(hb.Ledger.create(tmp_path / "default.db", epsilon=0.5)))
    program = ROOT / "tests" / "programs" / "proved" / "count_replace.hush"
    with pytest.raises(hb.BudgetError, match=r"default ledger.*Nothing was spent"):
        hb.run(program, pd.DataFrame({"y": [0, 1] * 50}), columns="y", arguments={"eps": 1}, ledger=named)
    assert named.history() == []
