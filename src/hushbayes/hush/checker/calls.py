"""Applying a function in one run."""

from hushbayes.hush.checker import closures, definitions, evaluate, signatures, theory
from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker.obligations import Context, Event, Mode
from hushbayes.hush.checker.terms import CODE, Term
from hushbayes.hush.syntax import tree as s
from hushbayes.hush.syntax.builtins import BUILTINS, MECHANISMS


def apply(function: Term, arg: Term, site: s.Node, ctx: Context) -> Term:
    """One argument at a time, since a lambda may compute between its parameters, and that may fail."""
    if function.op == "builtin":
        return _builtin(function, arg, site, ctx)
    if function.op != "closure":
        return _parameter(function, arg, site, ctx)
    node = function.data.node
    given = closures.arguments(function)
    if isinstance(node, s.Definition):
        args = (*given, t.coerce(arg, node.params[len(given)].type.substitute(dict(function.data.types))))
        if len(args) == len(node.params):
            return definition(function, args, site, ctx)
        return t.make("closure", (*function.args, args[-1]), CODE, function.data)
    env = closures.scope(ctx.ledger, function)
    quiet = ctx.detached(Mode.FORMULA)
    for pattern, earlier in zip(node.params, given, strict=False):
        env = evaluate.bind(pattern, earlier, env, quiet)
    env = evaluate.bind(node.params[len(given)], arg, env, ctx)
    if len(given) + 1 < len(node.params) or ctx.ledger.program.types[node.body].name == "M":
        return t.make("closure", (*function.args, arg), CODE, function.data)
    return evaluate.value(node.body, env, ctx._replace(in_m=False))


def definition(closure: Term, args: tuple[Term, ...], site: s.Node, ctx: Context) -> Term:
    """A pure call must meet the one-run precondition. The relational one is no duty: it only buys the relation."""
    call = closures.saturated(closure, args)
    if call.op == "call" and ctx.mode is Mode.CHECK:
        precondition(call, site, ctx)
    elif call.op == "call" and ctx.mode is Mode.ENDS:
        definitions.call_ends(call, site, ctx)
    if call.op == "call" and call.data.node.result.refinements and ctx.mode is not Mode.FORMULA:
        ctx.mention(call)
    return call


def precondition(call: Term, site: s.Node, ctx: Context) -> None:
    node = call.data.node
    signatures.require_arguments(node.params, closures.arguments(call), closures.scope(ctx.ledger, call), site, ctx)
    ctx.require(definitions.established((call,), ctx), site.span, "H018", f"the recursion of `{node.name}` may not end")


def _parameter(function: Term, arg: Term, site: s.Node, ctx: Context) -> Term:
    """A function known only by its signature, which says nothing, not even that it ends, outside its precondition."""
    head = closures.parameter(function)
    given = closures.arguments(function)
    slot, env = ctx.ledger.assumed[head][:2]
    param = slot.params[len(given)]
    arg = t.coerce(arg, param.type.substitute(env.types))
    if ctx.checking:
        earlier = closures.with_arguments(env, slot.params[: len(given)], given)
        signatures.require_arguments((param,), (arg,), earlier, site, ctx._replace(mode=Mode.CHECK))
    assert slot.result
    if len(given) + 1 < len(slot.params) or slot.result.type.name == "M":
        return t.make("partial", (head, *given, arg), CODE)
    return t.make("result", (head, *given, arg), slot.result.type.substitute(env.types))


def _builtin(function: Term, arg: Term, site: s.Node, ctx: Context) -> Term:
    name, whole = function.data
    params, result = whole.uncurried()
    args = (*function.args, t.coerce(arg, params[len(function.args)]))
    if len(args) < BUILTINS[name].arity or name in MECHANISMS:
        return t.make("builtin", args, CODE, function.data)
    term = theory.builtin(name, args, result, ctx.ledger.program.neighbours)
    if not ctx.checking:
        return term
    inside, needs = theory.domain(name, args)
    ctx.require_safe(inside, site.span, "H020", f"`{name}` may fail here: it needs {needs}")
    if name == "map":
        item = t.fresh("item", args[1].sort.args[0], ctx.run)
        apply(args[0], item, site, ctx.under(theory.member(item, args[1]))._replace(in_m=False, events=None))
    elif name == "infer" and ctx.in_m and ctx.events is not None:
        ctx.events.append(Event(site, ctx.guard, term))
    elif name == "infer":
        reason = "this may fail: inside a pure function, the result of `infer` must be a Beta, Dirichlet or Normal"
        ctx.require_safe(theory.conjugate(term), site.span, "H022", reason)
    return term
