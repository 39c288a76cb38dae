"""Proving a definition's signature, by induction on its measure."""

from collections.abc import Iterator
from dataclasses import replace

from hushbayes.hush.checker import calls, closures, computations, evaluate, signatures, theory
from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker.obligations import Context, Env, Envs, Frame, Ledger, Mode, Obligation, Terms
from hushbayes.hush.checker.terms import Term
from hushbayes.hush.syntax import tree as s
from hushbayes.hush.syntax.types import INT, Type


def declare(ledger: Ledger) -> Iterator[Term]:
    """Bind the top-level names in order, and give the closure of each definition that needs a proof."""
    env = Env({}, {})
    for definition in ledger.program.definitions:
        ledger.scopes[definition] = env
        closure = closures.close(ledger, definition, env)
        env = env.bind(definition.name, closure)
        if definition in ledger.program.own:
            yield closure


def obligations(closure: Term, ledger: Ledger) -> tuple[Obligation, ...]:
    """All that a top-level definition must prove, given that those before it are proved."""
    ctx = Context(ledger)

    def rules() -> None:
        if closure.data.node.result.type.name != "M":
            one_run(closure, ctx)
        two_runs((closure, closure), ctx)

    ledger.steps = 0
    return ledger.aside(rules)


def _generic_calls(functions: Terms, params: tuple[s.Slot, ...], ctx: Context) -> tuple[Terms, Envs, Context]:
    """For each run, a call on fresh arguments that meet the precondition, with new sorts for its type variables."""
    node = functions[0].data.node
    depth = len(ctx.frames)
    generic = node.type.substitute({name: Type(f"{name}#{depth}") for name in node.type.variables})
    functions = tuple([closures.instance(function, generic) for function in functions])
    envs = tuple([closures.scope(ctx.ledger, function) for function in functions])
    args, envs, ctx = signatures.unknown_arguments(params, envs, ctx)
    made = [closures.saturated(function, tuple([arg[run] for arg in args])) for run, function in enumerate(functions)]
    return tuple(made), envs, ctx


def one_run(closure: Term, ctx: Context) -> None:
    """A pure function ends, does not fail and has its one-run result, from its one-run precondition alone."""
    node = closure.data.node
    ctx = ctx._replace(mode=Mode.CHECK, in_m=False, events=None)
    with ctx.ledger.forgetting():
        (call,), envs, ctx = _generic_calls((closure,), node.params, ctx)
        ctx = ctx._replace(frames=(*ctx.frames, Frame((call,))))
        result = evaluate.value(node.body, closures.body_scope(ctx.ledger, call), ctx)
        signatures.require_result(node.result, (result,), envs, node.result, ctx)


def two_runs(functions: Terms, ctx: Context) -> None:
    """The claims across the runs, from the whole precondition. For an `M` result, those are all the claims."""
    node = functions[0].data.node
    main = ctx.ledger.program.main
    with ctx.ledger.forgetting():
        made, envs, ctx = _generic_calls(functions, node.params, ctx._replace(mode=Mode.CHECK))
        ctx = ctx._replace(frames=(*ctx.frames, Frame(made)))
        inner = tuple([closures.body_scope(ctx.ledger, call) for call in made])
        if node.result.type.name != "M":
            results = computations.in_both_runs(
                lambda run, each: evaluate.value(node.body, inner[run], each._replace(mode=Mode.PROVED, in_m=False)),
                ctx,
            )
            signatures.require_result(node.result, results, envs, node.result, ctx, each=False)
            return
        slot = node.result
        if main and node is main.definition:
            # The checker alone says how the tables are related, and the result is public whatever is declared.
            args = [dict(zip(node.params, closures.arguments(call), strict=True)) for call in made]
            ctx = ctx.under(theory.adjacent(args[0][main.rows], args[1][main.rows], ctx.ledger.program.neighbours))
            slot = replace(slot, result=replace(slot.result, visibility="public"))
            ctx.ledger.parameters = {param.name: args[0][param] for param in main.public if param.name}
        signatures.require_result(slot, made, envs, slot, ctx)
        computations.require_body(slot, envs, node.body, inner, ctx)


def _measured(node: s.Definition) -> s.Slot | None:
    return next((param for param in node.params if param.type.name in ("list", "int")), None)


def measure(call: Term, ctx: Context) -> Term | None:
    """The list or `int` that a recursive call must lower."""
    node = call.data.node
    args = closures.arguments(call)
    if node.decreases:
        env = closures.with_arguments(closures.scope(ctx.ledger, call), node.params, args)
        size = evaluate.formula(node.decreases, (env,), 0, ctx)
        return size if ctx.ledger.program.types[node.decreases].name in ("list", "int") else None
    param = _measured(node)
    return args[node.params.index(param)] if param else None


def _below(call: Term, current: Term, ctx: Context, *, strictly: bool = True) -> Term:
    if call.data != current.data:
        return t.FALSE
    sizes = [measure(each, ctx) for each in (call, current)]
    if sizes[0] is None or sizes[1] is None:
        return t.FALSE
    new, old = (size if size.sort == INT else theory.length(size) for size in (sizes[0], sizes[1]))
    same = [t.eq(a, b) for a, b in zip(closures.captures(call), closures.captures(current), strict=True)]
    lower = t.and_(t.le(t.ZERO, new), t.lt(new, old))
    return t.and_(*same, lower if strictly else t.or_(lower, t.eq(new, old)))


def established(made: Terms, ctx: Context) -> Term:
    """When the signature may be used on this call, or pair of calls: once it is proved, or by induction.

    A pair of pure calls may keep one measure level, since each run is already known to end. Computations may not.
    """
    node = made[0].data.node
    active = [frame for frame in ctx.frames if frame.calls[0].data.node is node and not frame.ends_only]
    # One-run claims are proved first, and may not lean on the relation, whose proof leans on them.
    finished = all(len(frame.calls) > len(made) for frame in active)
    cases = [t.truth(finished) if node in ctx.ledger.scopes else closures.checked(*made)]
    frames = [frame for frame in active if len(frame.calls) == len(made)]
    for frame in frames:
        pairs = list(zip(made, frame.calls, strict=True))
        lower = [_below(call, current, ctx) for call, current in pairs]
        if made[0].op == "call":
            level = [_below(call, current, ctx, strictly=False) for call, current in pairs]
            cases.append(t.and_(*level, t.or_(*lower)) if len(made) == 2 else lower[0])
        else:
            cases.append(t.and_(*lower))
    return t.or_(*cases)


def call_ends(call: Term, site: s.Node, ctx: Context) -> None:
    """A call under a model's binder, which may fail but must end.

    It does if it meets its precondition. Failing that, it does if it meets the parts about the measure, and a second
    induction shows that those are enough for the function to end.
    """
    node = call.data.node
    reason = f"this call of `{call.data.node.name}` may not end"
    if not node.recursive:
        evaluate.value(node.body, closures.body_scope(ctx.ledger, call), ctx)
        return
    param = _measured(node)
    names = set(ctx.ledger.free_names(node.decreases)) if node.decreases else {param.name} if param else set()
    params = tuple([_only_about(names, each) for each in node.params])
    started = [frame for frame in ctx.frames if frame.ends_only and frame.calls[0].data.node is node]

    def by_measure() -> None:
        signatures.require_arguments(params, closures.arguments(call), closures.scope(ctx.ledger, call), site, ctx)
        if started:
            ctx.require(_below(call, started[-1].calls[0], ctx), site.span, "H018", reason)
            return
        (generic,), _, inner = _generic_calls((call,), params, ctx)
        inner = inner._replace(frames=(*inner.frames, Frame((generic,), ends_only=True)))
        evaluate.value(node.body, closures.body_scope(ctx.ledger, generic), inner)

    whole = ctx.stated(lambda inner: calls.precondition(call, site, inner))
    if whole is not t.TRUE:
        ctx.require(whole, site.span, "H018", reason, None if ctx.stating else ctx.ledger.aside(by_measure))


def _only_about(names: set[str | None] | set[str], slot: s.Slot) -> s.Slot:
    """The slot with only the refinements that mention `names`, and none inside a function's type."""
    return replace(
        slot,
        refinements=tuple([part for part in slot.refinements if names & s.free_names(part.formula)]),
        params=tuple([_only_about(set(), param) for param in slot.params]),
        result=_only_about(set(), slot.result) if slot.result else None,
    )
