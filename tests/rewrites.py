"""Other ways to write the same input. Each returns a new document."""

import re
from copy import deepcopy

from strategies import TOTAL, written
from twin import declared, errors_of, shifts_of


def with_rows(document, rows):
    return deepcopy(document | {"measurements": list(rows)})


def included(document):
    return [row for row in document["measurements"] if not row.get("exclude")]


def redeclared(document, source, **keys):
    document = deepcopy(document)
    document["sources"][source] |= keys
    return document


def _is_percentage(size):
    return any(isinstance(part, str) for part in (size.values() if isinstance(size, dict) else [size]))


def scaled(size, factor):
    if isinstance(size, dict):
        return {side: scaled(part, factor) for side, part in size.items()}
    return f"{float(size[:-1]) * factor!r}%" if isinstance(size, str) else size * factor


def response(document, formula, scale, shift):
    """The factor and the offset that a quantity or a formula takes when the values take these."""
    formula = document.get("derived", {}).get(formula, formula)
    if "slopes" in document["measurements"][0] and formula:
        return 1, 0
    if formula == "b":
        return (1 if "exp" in document["model"] else scale), 0
    return (1, 0) if "/" in formula else (scale, shift * {"p + q": 2, "p - q": 0}.get(formula, 1))


def moved(document, scale=1, shift=0):
    """Values become scale·value + shift. A negative scale mirrors them, and turns each source round."""
    original, document = document, deepcopy(document)
    for row in document["measurements"]:
        factor, offset = response(original, row.get("measures", ""), scale, shift)
        row["value"] = factor * row["value"] + offset
        if "slopes" in row:
            row["theory"] = factor * row["theory"] + offset
            row["slopes"] = scaled(row["slopes"], factor)
        for source, size in errors_of(row).items():
            if _is_percentage(size):
                assert scale > 0 and not shift
                continue
            up, down = (factor * each for each in shifts_of(size))
            turned = scale < 0 if declared(document, source)["correlation"] != "none" else up < down
            (row if source == "stat" else row["sys"])[source] = written(
                *((down, up) if turned else (up, down))
            )
    for name, entry in document.get("parameters", {}).items():
        factor, offset = response(original, name, scale, shift)
        limits = {key: entry.pop(key) for key in ("start", "min", "max") if key in entry}
        mirrored = {"min": "max", "max": "min"} if factor < 0 else {}
        entry |= {mirrored.get(key, key): factor * limit + offset for key, limit in limits.items()}
        if control := entry.get("constraint"):
            control |= {"value": factor * control["value"] + offset, "error": abs(factor) * control["error"]}
    if "relations" in document:
        document["relations"] = [f"p + q + s = {scale * TOTAL + 3 * shift!r}"]
    return document


def side_by_side(**averages):
    """One file with each average as a quantity, and with nothing shared between them."""
    whole = {"sources": {}, "source_correlations": [], "parameters": {}, "measurements": []}
    for quantity, document in zip(averages, map(deepcopy, averages.values()), strict=True):
        whole["sources"] |= {
            f"{name}-{quantity}": entry for name, entry in document.get("sources", {}).items()
        }
        if "parameters" in document:
            whole["parameters"][quantity] = document["parameters"]["mu"]
        for first, second, rho in document.get("source_correlations", []):
            whole["source_correlations"].append([f"{first}-{quantity}", f"{second}-{quantity}", rho])
        for row in document["measurements"]:
            row |= {key: f"{row[key]}-{quantity}" for key in ("name", "group") if key in row}
            row["sys"] = {f"{name}-{quantity}": size for name, size in row["sys"].items()}
            whole["measurements"].append(row | {"quantity": quantity})
    return {key: item for key, item in whole.items() if item}


def split(document, source):
    """The source as two, whose squares add up to its own."""
    document = deepcopy(document)
    document["sources"]["remainder"] = document["sources"][source]
    for named in (row["sys"] for row in document["measurements"] if source in row["sys"]):
        named |= {source: scaled(named[source], 0.6), "remainder": scaled(named[source], 0.8)}
    return document


def substituted(document, name, formula):
    """The parameter as a derived quantity, with its formula written out wherever a row measures it."""
    document = deepcopy(document)

    def replaced(text):
        return re.sub(rf"\b{name}\b", f"({formula})", text)

    for row in document["measurements"]:
        if row.get("quantity") == name:
            row["measures"] = row.pop("quantity")
        if "measures" in row:
            row["measures"] = replaced(row["measures"])
    derived = {key: replaced(text) for key, text in document.get("derived", {}).items()}
    return document | {"derived": derived | {name: formula}}
