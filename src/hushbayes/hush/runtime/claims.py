"""What `main` asks of its arguments, and the grade that it claims for them. Neither reads a row.

`values` are main's arguments in order, with a list of units for the rows, since a signature can see only their length.
"""

from collections.abc import Sequence

from hushbayes.hush.runtime.interpreter import Interpreter
from hushbayes.hush.runtime.values import Failure, Value
from hushbayes.hush.syntax import tree as s
from hushbayes.hush.syntax.program import Main


def with_rows(main: Main, public: Sequence[Value], rows: Value) -> list[Value]:
    """All of main's arguments, from the public ones in order."""
    place = main.definition.params.index(main.rows)
    return [*public[:place], rows, *public[place:]]


def _named(main: Main, values: Sequence[Value]) -> dict[str, Value]:
    return {param.name: value for param, value in zip(main.definition.params, values, strict=False) if param.name}


def unmet(interpreter: Interpreter, main: Main, values: Sequence[Value]) -> s.Refinement | None:
    """The first refinement of the last of `values` that is false or has no value. Later arguments may be left out."""
    for part in main.definition.params[len(values) - 1].refinements:
        names = _named(main, values[:-1]) | ({part.subject: values[-1]} if part.subject else {})
        try:
            if not interpreter.formula(part.formula, names):
                return part
        except Failure:
            return part
    return None


def grade(interpreter: Interpreter, main: Main, values: Sequence[Value], order: Value = None) -> list[Value]:
    """The grade's one or two numbers; under `rdp`, at this order."""
    names = _named(main, values) | ({"alpha": order} if main.grade.kind == "rdp" else {})
    return [interpreter.formula(part, names) for part in main.grade.args]
