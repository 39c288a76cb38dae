"""Releases made without a fit, from draws whose answers are known."""

import dataclasses
from types import SimpleNamespace

import numpy as np

import hushbayes as hb
from hushbayes.models.regression import Regression
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.receipt import MechanismRecord
from hushbayes.privacy.record import Record
from hushbayes.release.study import Study

NASTY = ["<script>alert(1)</script>", "=1+1", "[red]", "$a_$", "\x1b[2J\u202e"]
COLUMNS = {
    "died": {"levels": [0, 1], "label": "death"},
    "visits": {"bounds": [0, 50]},
    "age": {"bounds": [18, 100], "missing": [99], "label": "Age, in years"},
    "sex": {"levels": ["F", "M"]},
    "ward": {"levels": ["a", "b", "c"]},
    "=1+1": {"bounds": [0, 5], "label": "<img src=x>"},
    "[red]": {"levels": ["plain", *NASTY]},
}


def receipt_of(public, *, private=True, delta=1e-6, unit=None):
    record = Record()
    record.enter(MechanismRecord("gaussian", "the score", 1.0, {"sensitivity": 2.0, "noise_sd": 8.5}))
    charge = Charge(1.0, delta, Neighbours.REPLACE, unit)
    plan = SimpleNamespace(charge=charge, epsilon=1.0, statement=lambda: {"name": "exact"})
    return record.receipt(plan, public, seeded=not private)


def regression(formula="died ~ age + sex", family="bernoulli", schema=None, means=None, **receipt):
    """Each draw is normal with a deviation of 0.1, of which 0.08 would remain without privacy."""
    schema, rng = schema or hb.Schema(COLUMNS), np.random.default_rng(0)
    model = Regression.compile(formula, family, schema, {})
    means = {"Intercept": -3, "age": 0.03, "sex[M]": 0.4, "sigma": 2} | (means or {})
    scales = {name: 0.002 if name == "age" else 0.1 for name in model.names}
    draws = {name: rng.normal(means.get(name, 0.2), scale, (4, 500)) for name, scale in scales.items()}
    public = {
        "model": model.describe(),
        "schema": schema.only(model.columns).to_dict(),
        "method": {"name": "score", "reason": "it suits", "settings": {}},
    }
    diagnostics = {"sd without privacy": {name: 0.8 * values.std() for name, values in draws.items()}}
    return hb.Release(draws, receipt_of(public, **receipt), (np.zeros(3),), diagnostics=diagnostics)


def description():
    rows, draws, rng = [], {}, np.random.default_rng(0)
    wanted = [("", "count", None, 4_000, 20), ("age", "mean", None, 52.5, 0.3)]
    for column, kind, level, mean, sd in [*wanted, *(("[red]", "share", level, 0.2, 0.01) for level in NASTY)]:
        names = [f"{column} {kind} {level} | {group}" for group in ("All", "F", "M")]
        draws |= {name: rng.normal(mean, sd, (4, 500)) for name in names}
        rows.append({"column": column, "kind": kind, "level": level, "cells": names})
    receipt = receipt_of({"schema": hb.Schema(COLUMNS).only(["age", "sex", "[red]"]).to_dict()}, delta=0.0)
    return hb.Release(draws, receipt, (np.zeros(3),), table1={"by": "sex", "groups": ["All", "F", "M"], "rows": rows})


def study():
    """It has every kind of table, and text that could do harm in every place that takes text."""
    parts = {
        "Table 1": description(),
        "crude": regression("died ~ sex"),
        "../<b>adjusted": regression("died ~ age + sex + `=1+1` + `[red]`"),
    }
    paid = {"columns": ["ward"], "receipt": receipt_of({}).to_dict(), "here": True}
    receipt = dataclasses.replace(receipt_of({}), found_schema={"columns": {"ward": COLUMNS["ward"]}, "found": [paid]})
    return Study(parts, receipt, (f"About {NASTY[0]} and [red].",), f"On {NASTY[0]}")
