"""Taking one pure step in both runs, and matching the `infer`s and `let rec`s that the two runs reach."""

from collections.abc import Callable

from hushbayes.hush.checker import closures, theory
from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker.obligations import Context, Event, Terms
from hushbayes.hush.checker.terms import Term
from hushbayes.hush.syntax import tree as s


def in_both_runs(step: Callable[[int, Context], Term], ctx: Context) -> Terms:
    """Do a pure step in each run, then prove what needs both: that failures are public, and local signatures."""
    events: tuple[list[Event], ...] = ([], [])
    values = tuple([step(run, ctx._replace(run=run + 1, events=events[run], in_m=True)) for run in (0, 1)])
    for first, second in zip(*events, strict=True):
        assert first.node is second.node
        if isinstance(first.node, s.Definition):
            reached = ctx.under(first.guard, second.guard)
            ctx.rules.prove_two_runs((first.value, second.value), reached)
            reached.learn(closures.checked(first.value, second.value))
            continue
        # Either neither run fails, or both infer the same model here or not at all, and so fail alike.
        safe = t.and_(*[t.implies(event.guard, theory.conjugate(event.value)) for event in (first, second)])
        same = t.implies(first.guard, t.eq(first.value.args[0], second.value.args[0]))
        reason = "this may fail on one table only: the model is not known to be conjugate, nor to be public"
        ctx.require(t.or_(safe, t.and_(t.eq(first.guard, second.guard), same)), first.node.span, "H022", reason)
    return values
