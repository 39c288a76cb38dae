"""Costs: how they are read, converted and added."""

from fractions import Fraction

from hushbayes.hush.checker import evaluate
from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker.obligations import Budget, Context, Cost, Env
from hushbayes.hush.checker.terms import Term
from hushbayes.hush.syntax import tree as s

_HALF = t.number(Fraction(1, 2))


def read(grade: s.Grade, envs: tuple[Env, ...], run: int, ctx: Context) -> Cost:
    """Evaluate a written grade in one run."""
    if grade.kind == "rdp":
        envs = tuple([env.bind("alpha", ctx.state.alpha) for env in envs])
    return Cost(grade.kind, *[t.real(evaluate.formula(arg, envs, run, ctx)) for arg in grade.args])


def _not_negative(cost: Cost) -> Term:
    return t.and_(t.le(t.ZERO, cost.amount), t.le(t.ZERO, cost.delta))


def open_budget(grade: s.Grade, envs: tuple[Env, ...], ctx: Context) -> tuple[Budget, Context]:
    """Turn a declared grade into a budget.

    The grade must be one number for both runs, and not negative, or it could pay for something else.
    Its bare names need not be public themselves: `length rows` is the same in both runs where `rows` is not.
    """
    if grade.kind == "rdp":
        ctx = ctx.under(t.lt(t.ONE, ctx.state.alpha))
    limit = read(grade, envs, 0, ctx)
    other = read(grade, envs, 1, ctx)
    text = grade.span.quoted()
    same = t.and_(t.eq(limit.amount, other.amount), t.eq(limit.delta, other.delta))
    ctx.require(same, grade.span, "H025", f"the grade {text} may differ between the runs")
    ctx.require(_not_negative(limit), grade.span, "H014", f"the grade {text} may be negative")
    return Budget(limit, text), ctx


def charge(budget: Budget, cost: Cost, site: s.Node, ctx: Context, *, declared: bool = False) -> Budget:
    """Add a cost. One that is `declared` was proved not negative with its signature; a mechanism's is so by form."""
    kind = budget.limit.kind
    written = cost.kind
    if declared and (written != "rdp" or kind == "rdp"):
        ctx.learn(_not_negative(cost))
    # Bun and Steinke (2016), Proposition 1.4 and Definition 1.1.
    if cost.kind == "dp" and kind in ("zcdp", "rdp"):
        ctx.require(t.eq(cost.delta, t.ZERO), site.span, "H013", f"a cost with a delta does not fit {budget.text}")
        cost = Cost("zcdp", t.mul(_HALF, t.square(cost.amount)))
    if cost.kind == "zcdp" and kind == "rdp":
        cost = Cost("rdp", t.mul(ctx.state.alpha, cost.amount))
    if cost.kind != kind:
        ctx.require(t.FALSE, site.span, "H013", f"a cost in {written} does not fit {budget.text}")
        return budget
    spent = (t.add(budget.spent[0], cost.amount), t.add(budget.spent[1], cost.delta))
    limits = (budget.limit.amount, budget.limit.delta)
    for before, after, limit in zip(budget.spent, spent, limits, strict=True):
        if t.real(after) is not t.real(before):
            earlier = "" if t.real(before) is t.real(t.ZERO) else ", with the steps before it,"
            ctx.require(t.le(after, limit), site.span, "H012", f"this{earlier} may cost more than {budget.text}")
    return budget._replace(spent=spent)
