"""Following facts about values through a trace."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

Fact = TypeVar("Fact")

# What comes out of these is not simply what their inner trace returns.
_LOOPS_AND_BRANCHES = ("scan", "while", "cond")


def follow(
    jaxpr: Jaxpr, inputs: Sequence[Fact | None], rule: Callable[[JaxprEqn, list[Fact | None]], Fact | None]
) -> list[Fact | None]:
    """The fact about each output. `rule` gives that of each of an equation's results from those of its operands.

    None is the fact about a constant.
    """
    # An inner trace takes its equation's last operands: a branch, for one, is not given the index that chose it.
    facts: dict[Any, Fact | None] = dict(zip(reversed(jaxpr.invars), reversed(inputs), strict=False))

    def fact_of(value: Any) -> Fact | None:
        return None if isinstance(value, Literal) else facts.get(value)

    for equation in jaxpr.eqns:
        operands = [fact_of(value) for value in equation.invars]
        inner = [follow(one, operands, rule) for one in jaxprs_in_params(equation.params)]
        is_call = len(inner) == 1 and equation.primitive.name not in _LOOPS_AND_BRANCHES
        if is_call and len(inner[0]) == len(equation.outvars):
            facts.update(zip(equation.outvars, inner[0], strict=True))
        else:
            facts.update({result: rule(equation, operands) for result in equation.outvars})
    return [fact_of(value) for value in jaxpr.outvars]
