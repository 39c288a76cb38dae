"""What a function's proved signature, or a parameter's assumed one, says of its calls."""

from typing import NamedTuple

from hushbayes.hush.checker import closures, evaluate, induction, signatures
from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker.obligations import Context, Event, Mode
from hushbayes.hush.checker.terms import Term
from hushbayes.hush.syntax import tree as s


class Unfolding(NamedTuple):
    """Under `guard`, a call equals `body`. `learned` is what its `let rec`s proved, and `events` where they stand."""

    guard: Term
    body: Term
    learned: Term = t.TRUE
    events: tuple[Event, ...] = ()


def admitted(call: Term, ctx: Context) -> Term:
    """The premise of every fact about a call: its one-run precondition, and in an induction, that it is smaller."""
    params, result, env = signatures.signature_of(call, ctx)
    args = closures.arguments(call)
    key = (call, ctx.frames)
    if key not in ctx.state.formulas:
        if call.op == "call":
            usable = induction.established((call,), ctx)
        else:
            usable = ctx.state.assumed[closures.parameter(call)].given
        met = ctx.stated(lambda inner: signatures.require_arguments(params, args, env, result, inner))
        ctx.state.formulas[key] = t.and_(usable, met)
    return ctx.state.formulas[key]


def postcondition(call: Term, ctx: Context) -> Term:
    """The one-run theorem on a call: if it is admitted, its result has its refinements."""
    params, result, env = signatures.signature_of(call, ctx)
    claim = signatures.one_run(result, call, closures.with_arguments(env, params, closures.arguments(call)), ctx)
    return t.TRUE if claim is t.TRUE else t.implies(admitted(call, ctx), claim)


def unfolding(call: Term, ctx: Context) -> Unfolding:
    """Unfold a call once into its definition's body."""
    events: list[Event] = []
    outer = ctx.state.known
    ctx.state.known = []
    inner = ctx.detached(Mode.PROVED)._replace(events=events)
    body = evaluate.value(call.data.node.body, closures.body_scope(ctx.state, call), inner)
    learned = t.and_(*ctx.state.known)
    ctx.state.known = outer
    return Unfolding(admitted(call, ctx), t.coerce(body, call.sort), learned, tuple(events))


def relation(first: Term, second: Term, ctx: Context) -> Term:
    """The relational theorem on two calls of one function, the first standing for run 1.

    What it asks of function arguments is stated anew for this pair: each may be fine alone and far from the other.
    """
    if first.op == "result":
        if ctx.state.assumed[closures.parameter(first)].partner is not closures.parameter(second):
            return t.TRUE
        usable = t.TRUE
    else:
        usable = induction.established((first, second), ctx)
    params, result, env = signatures.signature_of(first, ctx)
    _, _, other = signatures.signature_of(second, ctx)
    given = [closures.arguments(call) for call in (first, second)]
    inner = (closures.with_arguments(env, params, given[0]), closures.with_arguments(other, params, given[1]))
    claim = t.and_(signatures.relational(result, (first, second), inner, ctx), _local_relations(first, second, ctx))
    if claim is t.TRUE:
        return claim
    args = list(zip(*given, strict=True))
    related = ctx.stated(lambda each: signatures.require_related(params, args, (env, other), result, each))
    return t.implies(t.and_(usable, admitted(first, ctx), admitted(second, ctx), related), claim)


def _local_relations(first: Term, second: Term, ctx: Context) -> Term:
    """The relational signatures of the `let rec`s in the body, which were proved along with the function's own.

    One that is reached through a function that was passed in was not, so calls with such arguments get none.
    """
    if first.op != "call" or first.data.node not in ctx.state.scopes:
        return t.TRUE
    node = first.data.node
    if any(param.result for param in node.params) or not any(isinstance(each, s.LetRec) for each in node.walk()):
        return t.TRUE
    pairs = zip(unfolding(first, ctx).events, unfolding(second, ctx).events, strict=True)
    return t.and_(*[t.implies(t.and_(a.guard, b.guard), closures.checked(a.value, b.value)) for a, b in pairs])
