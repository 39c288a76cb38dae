"""Differentially private Bayesian inference, with honest intervals and a receipt."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hushbayes.base.version import __version__

if TYPE_CHECKING:
    from hushbayes.api.accuracy import accuracy
    from hushbayes.api.check import check
    from hushbayes.api.describe import describe
    from hushbayes.api.discovery import find_schema
    from hushbayes.api.fit import fit
    from hushbayes.api.run import run
    from hushbayes.api.spending import Ledger
    from hushbayes.api.study import study
    from hushbayes.api.train import train
    from hushbayes.base.errors import BudgetError, HushbayesError
    from hushbayes.evaluate.audit import audit
    from hushbayes.evaluate.compare import compare
    from hushbayes.evaluate.plan import plan
    from hushbayes.evaluate.simulate import simulate
    from hushbayes.inference.conjugate.settings import OPS, Hellinger, Input, Output
    from hushbayes.inference.gradient.sgld import SGLD
    from hushbayes.inference.gradient.vi import VI
    from hushbayes.inference.mcmc.barker import Barker
    from hushbayes.inference.mcmc.hmc import HMC
    from hushbayes.inference.mcmc.penalty import Penalty
    from hushbayes.inference.score.method import Score
    from hushbayes.models.numpyro.centring import center, scale
    from hushbayes.privacy.receipt import Receipt
    from hushbayes.results.release import Release, load
    from hushbayes.results.study import Study
    from hushbayes.results.trained import Trained
    from hushbayes.schema.dialect import Dialect
    from hushbayes.schema.schema import Schema

# Names load on first use: JAX and SciPy take seconds to import, and most commands need neither.
_HOMES = {
    "Barker": "inference.mcmc.barker",
    "BudgetError": "base.errors",
    "Dialect": "schema.dialect",
    "HMC": "inference.mcmc.hmc",
    "Hellinger": "inference.conjugate.settings",
    "HushbayesError": "base.errors",
    "Input": "inference.conjugate.settings",
    "Ledger": "api.spending",
    "OPS": "inference.conjugate.settings",
    "Output": "inference.conjugate.settings",
    "Penalty": "inference.mcmc.penalty",
    "Receipt": "privacy.receipt",
    "Release": "results.release",
    "SGLD": "inference.gradient.sgld",
    "Schema": "schema.schema",
    "Score": "inference.score.method",
    "Study": "results.study",
    "Trained": "results.trained",
    "VI": "inference.gradient.vi",
    "accuracy": "api.accuracy",
    "audit": "evaluate.audit",
    "center": "models.numpyro.centring",
    "check": "api.check",
    "compare": "evaluate.compare",
    "describe": "api.describe",
    "find_schema": "api.discovery",
    "fit": "api.fit",
    "load": "results.release",
    "plan": "evaluate.plan",
    "run": "api.run",
    "scale": "models.numpyro.centring",
    "simulate": "evaluate.simulate",
    "study": "api.study",
    "train": "api.train",
}

__all__ = [
    "HMC",
    "OPS",
    "SGLD",
    "VI",
    "Barker",
    "BudgetError",
    "Dialect",
    "Hellinger",
    "HushbayesError",
    "Input",
    "Ledger",
    "Output",
    "Penalty",
    "Receipt",
    "Release",
    "Schema",
    "Score",
    "Study",
    "Trained",
    "__version__",
    "accuracy",
    "audit",
    "center",
    "check",
    "compare",
    "describe",
    "find_schema",
    "fit",
    "load",
    "plan",
    "run",
    "scale",
    "simulate",
    "study",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hushbayes' has no attribute {name!r}")
    return getattr(import_module(f"hushbayes.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
