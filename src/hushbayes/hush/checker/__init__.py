"""Hush's proof checker. Trusted for `run`.

The rules turn a program into obligations: `evaluate` and `calls` for pure code in one run, `computations`, `mechanisms`
and `grades` for `M` in both, `signatures` and `definitions` for written types and induction. They recurse through each
other as the language does. Apart from them, `prover` decides each obligation: `instantiate` adds the `facts` and the
`theorems` about its terms, `algebra` expands products, and `smtlib` and `solver` ask Z3.
"""

from hushbayes.hush.checker.verdict import CheckResult, Counterexample, Verdict, check_program, check_source

__all__ = ["CheckResult", "Counterexample", "Verdict", "check_program", "check_source"]
