"""Running pieces of Hush in tests."""

from fractions import Fraction

from hushbayes.hush.runtime.interpreter import Interpreter
from hushbayes.hush.runtime.live import Live
from hushbayes.hush.runtime.mechanisms import Mechanisms
from hushbayes.hush.runtime.printing import plain
from hushbayes.hush.runtime.values import List
from hushbayes.hush.syntax import load
from hushbayes.privacy.rng import Entropy


def hush(value):
    """A Python value as a Hush one."""
    if isinstance(value, list):
        return List.of([hush(item) for item in value])
    if isinstance(value, tuple):
        return tuple(map(hush, value))
    return Fraction(str(value)) if isinstance(value, float) else value


def live(seed=0, columns=0):
    return Live(Mechanisms(Entropy(seed)), columns)


def result(text, *args, world=None):
    """The last definition's result, as plain data."""
    program = load(text)
    last = program.own[-1]
    value = Interpreter(program, world or live()).call(last.name, *map(hush, args))
    return plain(value, (last.result.result or last.result).type)


def value(expr, type_="real", before=""):
    return result(f"{before}\ndef it : {type_} = {expr}")
