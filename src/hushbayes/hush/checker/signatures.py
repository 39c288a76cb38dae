"""What a written type says of a value: to assume of a parameter, or to prove of an argument or a result."""

from collections.abc import Iterator

from hushbayes.hush.checker import closures, evaluate, lockstep
from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker.obligations import Assumed, Context, Env, Envs, Mode, Terms
from hushbayes.hush.checker.terms import Term
from hushbayes.hush.syntax import tree as s
from hushbayes.hush.syntax.types import BOOL, Type


def bound(envs: Envs, name: str | None, values: Terms) -> Envs:
    return tuple([env.bind(name, value) for env, value in zip(envs, values, strict=True)])


def one_run_claims(slot: s.Slot, value: Term, env: Env, ctx: Context) -> Iterator[tuple[s.Refinement, Term]]:
    """Yield each refinement that speaks of one run, with what it says of `value`."""
    value = t.coerce(value, slot.type.substitute(env.types))
    for part in slot.refinements:
        if not part.relational:
            yield part, evaluate.formula(part.formula, (env.bind(part.subject, value),), 0, ctx)


def relational_claims(slot: s.Slot, values: Terms, envs: Envs, ctx: Context) -> Iterator[tuple[s.Node, Term]]:
    """Yield each claim that a slot makes across the runs, with its node.

    `public` comes with the slot as its node. A formula that also has bare names holds for each run's.
    """
    values = tuple([t.coerce(value, slot.type.substitute(envs[0].types)) for value in values])
    if slot.visibility == "public":
        yield slot, t.eq(*values)
    for part in slot.refinements:
        if part.relational:
            inner = bound(envs, part.subject, values)
            yield part, t.and_(*[evaluate.formula(part.formula, inner, run, ctx) for run in (0, 1)])


def one_run(slot: s.Slot, value: Term, env: Env, ctx: Context) -> Term:
    return t.and_(*[claim for _, claim in one_run_claims(slot, value, env, ctx)])


def relational(slot: s.Slot, values: Terms, envs: Envs, ctx: Context) -> Term:
    return t.and_(*[claim for _, claim in relational_claims(slot, values, envs, ctx)])


def unknown(slot: s.Slot, envs: Envs, ctx: Context) -> tuple[Terms, Term]:
    """Fresh values for one run or for two, and all that the slot says of them."""
    sort = slot.type.substitute(envs[0].types)
    is_code = slot.result is not None
    shared = slot.visibility == "public" and len(envs) == 2
    if is_code and shared:  # one variable carries one signature, which must then read the same in both runs
        shared = all(envs[0].values.get(name) is envs[1].values.get(name) for name in ctx.state.free_names(slot))
    values: Terms
    if shared:
        values = (t.fresh(slot.name, sort),) * 2
    else:
        runs = (ctx.run,) if len(envs) == 1 else (1, 2)
        values = tuple([t.fresh(slot.name, sort, run) for run in runs])
    # No function may have this signature at all, so facts about these hold only under `given`.
    given = t.fresh("given", BOOL) if is_code else t.TRUE
    if is_code:
        ctx.state.assumed[values[-1]] = Assumed(slot, envs[-1], given)
        ctx.state.assumed[values[0]] = Assumed(slot, envs[0], given, values[1] if len(envs) == 2 else None)
    claims = [one_run(slot, value, env, ctx) for value, env in zip(values, envs, strict=True)]
    return values, t.and_(given, *claims, relational(slot, values, envs, ctx) if len(envs) == 2 else t.TRUE)


def unknown_arguments(params: tuple[s.Slot, ...], envs: Envs, ctx: Context) -> tuple[list[Terms], Envs, Context]:
    """Fresh arguments for each parameter, the names with them, and a context that assumes the precondition."""
    args = []
    for param in params:
        values, claims = unknown(param, envs, ctx)
        args.append(values)
        envs = bound(envs, param.name, values)
        ctx = ctx.under(claims)
    return args, envs, ctx


def generic_calls(functions: Terms, params: tuple[s.Slot, ...], ctx: Context) -> tuple[Terms, Envs, Context]:
    """For each run, a call on fresh arguments that meet the precondition, with new sorts for its type variables."""
    node = functions[0].data.node
    depth = len(ctx.frames)
    generic = node.type.substitute({name: Type(f"{name}#{depth}") for name in node.type.variables})
    functions = tuple([closures.instance(function, generic) for function in functions])
    envs = tuple([closures.scope(ctx.state, function) for function in functions])
    args, envs, ctx = unknown_arguments(params, envs, ctx)
    calls = [closures.saturated(function, tuple([arg[run] for arg in args])) for run, function in enumerate(functions)]
    return tuple(calls), envs, ctx


def _argument_node(index: int, count: int, site: s.Node) -> s.Node:
    """The node to blame for an argument: itself where the call is written in full, and otherwise the call."""
    return site.args[index] if isinstance(site, s.Apply) and len(site.args) == count else site


def require_arguments(params: tuple[s.Slot, ...], args: Terms, env: Env, site: s.Node, ctx: Context) -> None:
    """Require the one-run precondition of a call."""
    for index, (param, arg) in enumerate(zip(params, args, strict=True)):
        place = _argument_node(index, len(params), site)
        if param.params:
            require_function(param, arg, env, place, ctx)
        for part, claim in one_run_claims(param, arg, env, ctx):
            ctx.require(claim, place.span, "H017", f"this may not meet the precondition {part.span.quoted()}")
        env = env.bind(param.name, arg)


def require_function(slot: s.Slot, function: Term, env: Env, site: s.Node, ctx: Context) -> None:
    """Require that a function argument does not fail and has its result, on all that the expected signature allows.

    The callee may stop after some of the arguments, so each is applied knowing only the ones so far.
    """
    assert slot.result
    ctx = ctx._replace(in_m=False, events=None)
    with ctx.state.forgetting():
        for param in slot.params:
            (arg,), claims = unknown(param, (env,), ctx)
            env = env.bind(param.name, arg)
            ctx = ctx.under(claims)
            function = ctx.rules.apply(function, arg, site, ctx)
        for part, claim in one_run_claims(slot.result, function, env, ctx):
            ctx.require(claim, site.span, "H016", f"this function's result may not satisfy {part.span.quoted()}")


def require_related(params: tuple[s.Slot, ...], args: list[Terms], envs: Envs, site: s.Node, ctx: Context) -> None:
    """Require the relational precondition of a pair of calls."""
    for index, (param, values) in enumerate(zip(params, args, strict=True)):
        place = _argument_node(index, len(params), site)
        for node, claim in relational_claims(param, values, envs, ctx):
            if node is param:
                ctx.require(claim, place.span, "H011", "this argument must be public, and may differ between the runs")
            else:
                ctx.require(claim, place.span, "H017", f"this may not meet the precondition {node.span.quoted()}")
        # A formula is stated only for a pure callee, which cannot run a computation.
        if param.result and not (ctx.stating and param.type.uncurried()[1].name == "M"):
            with ctx.state.forgetting():
                _require_related_code(param, values, envs, place, ctx)
        envs = bound(envs, param.name, values)


def _require_related_code(slot: s.Slot, code: Terms, envs: Envs, site: s.Node, ctx: Context) -> None:
    """Require related results of the two runs' functions on related arguments, and that computations fit the grade."""
    result = slot.result if slot.params else slot
    assert result
    if result.type.name != "M" and result.visibility is None and not any(p.relational for p in result.refinements):
        return
    args, envs, ctx = unknown_arguments(slot.params, envs, ctx)

    def applied(run: int, inner: Context) -> Term:
        function = code[run]
        for values in args:
            function = ctx.rules.apply(function, values[run], site, inner._replace(in_m=False))
        return function

    # `require_function` has shown that these applications do not fail.
    if ctx.stating:
        code = tuple([applied(run, ctx.detached(Mode.FORMULA)) for run in (0, 1)])
    else:
        code = lockstep.in_both_runs(lambda run, inner: applied(run, inner._replace(mode=Mode.PROVED)), ctx)
    if slot.params:
        for node, claim in relational_claims(result, code, envs, ctx):
            ctx.require(claim, site.span, "H016", f"this function's result may not satisfy {node.span.quoted()}")
    if result.type.name == "M":
        ctx.rules.require_computation(result, envs, code, site, ctx)


def require_result(
    slot: s.Slot, values: Terms, envs: Envs, site: s.Node, ctx: Context, *, relational_only: bool = False
) -> None:
    """Require a result's refinements: the one-run ones, and for two runs the relational ones."""
    claims: list[tuple[s.Node, Term]] = []
    if not relational_only:
        for value, env in zip(values, envs, strict=True):
            claims += one_run_claims(slot, value, env, ctx)
    if len(envs) == 2:
        claims += relational_claims(slot, values, envs, ctx)
    for node, claim in dict.fromkeys(claims):
        if node is slot:
            ctx.require(claim, site.span, "H015", "this result must be public, and may differ between the runs")
        else:
            ctx.require(claim, site.span, "H016", f"the result may not satisfy {node.span.quoted()}")


def signature_of(term: Term, ctx: Context) -> tuple[tuple[s.Slot, ...], s.Slot, Env]:
    """The parameters, the result and the surrounding names of the definition or the parameter that `term` applies."""
    if term.op in ("call", "closure"):
        return term.data.node.params, term.data.node.result, closures.scope(ctx.state, term)
    assumed = ctx.state.assumed[closures.parameter(term)]
    slot = assumed.slot
    result = slot.result if slot.params and slot.result else slot
    return slot.params, result, assumed.env
