"""Simple types: what is left of a written type without its refinements and grades."""

from collections.abc import Mapping
from typing import NamedTuple


class Type(NamedTuple):
    """`name` is unit, bool, int, real, vec, list, dist, model, M, tuple, fun, or a variable such as 'a.

    A `fun` has one parameter and a result; more parameters nest to the right.
    """

    name: str
    args: tuple["Type", ...] = ()

    @property
    def first_order(self) -> bool:
        return self.name not in ("fun", "M", "model") and all(arg.first_order for arg in self.args)

    @property
    def variables(self) -> frozenset[str]:
        itself = frozenset([self.name] if self.name.startswith("'") else [])
        return itself.union(*(arg.variables for arg in self.args))

    def uncurried(self) -> tuple[tuple["Type", ...], "Type"]:
        """All the parameters, and the result that is no function."""
        params = []
        result = self
        while result.name == "fun":
            params.append(result.args[0])
            result = result.args[1]
        return tuple(params), result

    def substitute(self, types: Mapping[str, "Type"]) -> "Type":
        if not types:
            return self
        return types.get(self.name) or Type(self.name, tuple([arg.substitute(types) for arg in self.args]))

    def match(self, instance: "Type") -> dict[str, "Type"]:
        """What each variable of this type stands for in `instance`."""
        bindings = {self.name: instance} if self.name.startswith("'") else {}
        for mine, theirs in zip(self.args, instance.args, strict=False):
            bindings |= mine.match(theirs)
        return bindings

    def __str__(self) -> str:
        def part(arg: Type) -> str:
            return f"({arg})" if arg.args and arg.name != "list" else str(arg)

        match self.name:
            case "list":
                return f"{part(self.args[0])} list"
            case "tuple":
                return " * ".join(map(part, self.args))
            case "fun":
                return f"{part(self.args[0])} -> {self.args[1]}"
        return " ".join(["M[..]" if self.name == "M" else self.name, *map(part, self.args)])


UNIT = Type("unit")
BOOL = Type("bool")
INT = Type("int")
REAL = Type("real")
VEC = Type("vec")


def list_of(item: Type) -> Type:
    return Type("list", (item,))


def dist_of(item: Type) -> Type:
    return Type("dist", (item,))


def function(*parts: Type) -> Type:
    """The curried function from all but the last of `parts` to the last."""
    result = parts[-1]
    for param in reversed(parts[:-1]):
        result = Type("fun", (param, result))
    return result
