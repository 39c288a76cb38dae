"""Values as plain data and as text.

Claim: what is shown depends on a value and its type alone. So `1` and `1.0`, or vectors that differ in trailing zeros,
    cannot betray which branch made them.
"""

from typing import Any

from hushbayes.hush.runtime.values import Dist, OutOfReach, Value, stripped
from hushbayes.hush.syntax.types import Type
from hushbayes.reals.numbers import nearest

PARAMETERS = {
    "bernoulli": ("p",),
    "beta": ("a", "b"),
    "normal": ("mean", "sd"),
    "uniform": ("lo", "hi"),
    "categorical": ("chances",),
    "dirichlet": ("weights",),
}
_LONGEST_INT = 14_000  # bits; Python refuses to print much more


def _dist(dist: Dist, item: Type) -> dict[str, Any]:
    if dist.kind == "draws":
        return {"family": "draws", "values": [plain(value, item) for value in dist.parts[0]]}
    if dist.kind == "finite" or (dist.kind == "categorical" and item.name != "int"):
        pairs = zip(*dist.parts, strict=True) if dist.kind == "finite" else enumerate(dist.parts[0])
        kept = [(plain(value, item), nearest(chance)) for value, chance in pairs if nearest(chance)]
        return {"family": "finite", "values": [value for value, _ in kept], "chances": [chance for _, chance in kept]}
    listed = dist.kind in ("categorical", "dirichlet")
    parts = [[*map(nearest, part)] if listed else nearest(part) for part in dist.parts]
    return {"family": dist.kind, **dict(zip(PARAMETERS[dist.kind], parts, strict=True))}


def plain(value: Value, type_: Type) -> Any:
    """Convert a value for JSON: a real to its nearest float, a tuple or vector to a list, a distribution to a dict."""
    match type_.name:
        case "unit":
            return None
        case "bool":
            return bool(value)
        case "int":
            if value.bit_length() > _LONGEST_INT:
                raise OutOfReach("The result holds an integer too long to print. Clamp it.")
            return int(value)
        case "vec":
            return stripped(map(nearest, value.items))
        case "list":
            return [plain(item, type_.args[0]) for item in value]
        case "tuple":
            return [plain(item, part) for item, part in zip(value, type_.args, strict=True)]
        case "dist":
            return _dist(value, type_.args[0])
    return nearest(value)


def _listed(parts: list[str], most: int) -> str:
    if len(parts) > most:
        parts = [*parts[:most], f"... {len(parts) - most:,} more"]
    return f"[{', '.join(parts)}]"


def _numbers(data: Any, most: int) -> str:
    return _listed([f"{x:.10g}" for x in data], most) if isinstance(data, list) else f"{data:.10g}"


def written(data: Any, type_: Type, most: int = 12) -> str:
    """Write what `plain` gave in Hush's own notation, with at most `most` items of any list."""
    match type_.name:
        case "unit":
            return "()"
        case "bool" | "int":
            return str(data).lower()
        case "vec":
            return f"vec {_numbers(data, most)}"
        case "list":
            return _listed([written(item, type_.args[0], most) for item in data], most)
        case "tuple":
            return f"({', '.join(written(item, part, most) for item, part in zip(data, type_.args, strict=True))})"
        case "dist" if data["family"] == "draws":
            return f"<{len(data['values']):,} posterior draws>"
        case "dist" if data["family"] == "finite":
            pairs = zip(data["values"], data["chances"], strict=True)
            return "finite " + _listed([f"{written(x, type_.args[0], most)}: {p:.4g}" for x, p in pairs], most)
        case "dist":
            parts = [_numbers(data[name], most) for name in PARAMETERS[data["family"]]]
            return " ".join([data["family"], *[f"({part})" if part[0] == "-" else part for part in parts]])
    return _numbers(data, most)
