"""Differentially private Bayesian inference, with honest intervals and a receipt."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hushbayes.contract.version import __version__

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
    from hushbayes.contract.dialect import Dialect
    from hushbayes.contract.errors import BudgetError, HushbayesError
    from hushbayes.contract.receipt import Receipt
    from hushbayes.contract.schema import Schema
    from hushbayes.evaluate.audit import audit
    from hushbayes.evaluate.compare import compare
    from hushbayes.evaluate.plan import plan
    from hushbayes.evaluate.simulate import simulate
    from hushbayes.methods.conjugate.settings import OPS, Hellinger, Input, Output
    from hushbayes.methods.gradient.sgld import SGLD
    from hushbayes.methods.gradient.vi import VI
    from hushbayes.methods.mcmc.barker import Barker
    from hushbayes.methods.mcmc.hmc import HMC
    from hushbayes.methods.mcmc.penalty import Penalty
    from hushbayes.methods.score.method import Score
    from hushbayes.models.numpyro.centring import center, scale
    from hushbayes.release.release import Release, load
    from hushbayes.release.study import Study
    from hushbayes.release.trained import Trained

# Names load on first use: JAX and SciPy take seconds to import, and most commands need neither.
_HOMES = {
    "Barker": "methods.mcmc.barker",
    "BudgetError": "contract.errors",
    "Dialect": "contract.dialect",
    "HMC": "methods.mcmc.hmc",
    "Hellinger": "methods.conjugate.settings",
    "HushbayesError": "contract.errors",
    "Input": "methods.conjugate.settings",
    "Ledger": "api.spending",
    "OPS": "methods.conjugate.settings",
    "Output": "methods.conjugate.settings",
    "Penalty": "methods.mcmc.penalty",
    "Receipt": "contract.receipt",
    "Release": "release.release",
    "SGLD": "methods.gradient.sgld",
    "Schema": "contract.schema",
    "Score": "methods.score.method",
    "Study": "release.study",
    "Trained": "release.trained",
    "VI": "methods.gradient.vi",
    "accuracy": "api.accuracy",
    "audit": "evaluate.audit",
    "center": "models.numpyro.centring",
    "check": "api.check",
    "compare": "evaluate.compare",
    "describe": "api.describe",
    "find_schema": "api.discovery",
    "fit": "api.fit",
    "load": "release.release",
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
