"""What the words in brackets after an error mean: a source, a coverage factor, or a unit."""

import re
from typing import NamedTuple

_FACTOR = re.compile(
    r"\bk\s*[=≈]\s*(?P<k>\d+(?:\.\d+)?)"
    r"|(?<![\w.^-])(?P<n>\d(?:\.\d+)?)(?:[\s-]*(?:σ|\\?sigmas?\b|sig\b|s\.?[de]\b\.?)|(?-i:s)\b)",
    re.IGNORECASE,
)
_INTERVAL = r"(?:c\.?[il]\b\.?|conf(?:\.|idence)?(?: (?:level|interval))?)"
_LEVEL = re.compile(
    rf"(?<![a-z])(?:c\.?[il]\.?|p\s*=)[\s_=]*(?P<after>\d\d(?:\.\d+)?)\s*%?"
    rf"|(?<![\w.])(?P<before>\d\d(?:\.\d+)?)\s*%?\s*{_INTERVAL}"
    r"|(?<![\w.])(?P<customary>(?:68|90|95|99)(?:\.\d+)?)\s*%",
    re.IGNORECASE,
)
_PREFIX = "[afpnuµμmcdhkMGTP]?"
# No source of uncertainty is called by these.
_CLEAR_UNIT = (
    rf"(?i:[kmgtpnuµμ]?ev|pp[mbt]v?|per ?cent|pct|per ?mille?|rel(?:ative)?|deg(?:rees?)?)|[%‰°Å]"
    rf"|arc(?:sec|min)|°[CF]|[pnµμ]b|{_PREFIX}(?:Hz|mol|Pa|Bq|Gy|Sv|Ω|[Oo]hm|rad|barn|pc|Jy|yr|cal|sr|bar)"
    r"|m?mag|[kmµμu]g|[kcmµμunf]m"
)
# These may as well be sources: mb is also the b quark's mass, and fs a fragmentation fraction.
_SYMBOL = (
    rf"{_PREFIX}[smgbAKVWJNTFCHLlu]|[kMG]?[ay]|[hdct]|min|days?|years?|hours?|sec|[mµμu]as|dex|dB|Da|amu"
    r"|M_?sun|counts"
)
_POWER = r"(?:\^?\(?[-−+]?\d+\)?|[⁻⁰¹²³⁴-⁹]+)?"
_UNIT_TERM = re.compile(
    rf"(?:(?P<clear>{_CLEAR_UNIT})|{_SYMBOL}){_POWER}|[x×]?10\D{_POWER}\d*|1(?:[eE]-?\d+)?"
)
_RELATIVE = re.compile(r"pp[mbt]|per ?cent|pct|per ?mille?|rel(?:ative)?|[%‰]", re.IGNORECASE)
_STANDARD = re.compile(
    r"s\.?e\.?m?|std\.? ?err(?:or)?|standard(?: error)?|abs(?:olute)?|sigma|σ", re.IGNORECASE
)
_NO_STANDARD_ERROR = re.compile(
    rf"{_INTERVAL}|expanded(?: unc\w*)?|(?-i:U)(?:_?9\d)?|k|s\.?d|std\.? ?(?:dev)?|standard deviation|rms"
    r"|[fh]whm|iqr|mad|range|var(?:iance)?|max(?:imum)?|tol(?:erance)?|half.?width",
    re.IGNORECASE,
)
_GARBLED_COVERAGE = re.compile(r"[\d.]|k\s*=|c[il][\s_=]*[\d.]+%?$", re.I)
_PARTS = {
    **dict.fromkeys(("stat", "statistical"), "stat"),
    **dict.fromkeys(("sys", "syst", "systematic", "systematics"), "sys"),
    **dict.fromkeys(("error", "tot", "total", "stat+sys", "stat+syst"), "error"),
}
_ERROR_WORD = re.compile(r"(?<=.)(?:err(?:ors?)?|unc(?:ert(?:ainty|ainties)?)?)$")


class Coverage(NamedTuple):
    factor: float  # how many standard errors the error is
    from_level: bool = False  # whether it rests on a normal distribution, which a stated k does not


def split_coverage(label: str) -> tuple[Coverage | None, str]:
    """What `k=2`, `2σ` or `95% CL` in a label says, and the rest of the label."""
    factor = _FACTOR.search(label)
    rest = _FACTOR.sub("", label, count=1)
    level = _LEVEL.search(rest)
    if factor and (k := float(factor["k"] or factor["n"])):
        coverage = Coverage(k)
    elif level and (percent := float(level["after"] or level["before"] or level["customary"])) >= 50:
        from statistics import NormalDist

        one_sigma = 68 <= percent <= 68.3
        coverage = Coverage(1.0 if one_sigma else NormalDist().inv_cdf(0.5 + percent / 200), not one_sigma)
    else:
        return None, label
    return coverage, re.sub(r"(?i)expanded|\bat\b", "", _LEVEL.sub("", rest, count=1)).strip(" ,;±")


def is_unit(label: str, *, clearly: bool = False) -> bool:
    """Whether it is made of units. `clearly` leaves out the symbols that may also name a source."""
    whole = _UNIT_TERM.fullmatch(label)
    terms = [whole] if whole else [_UNIT_TERM.fullmatch(term) for term in re.split(r"\s*[/·⋅*\s]\s*", label)]
    return all(terms) and (not clearly or any(term and term["clear"] for term in terms))


def _source_label(label: str, unit: str, *, among_sources: bool) -> str:
    """The source that a label names, or "" if it only repeats what goes without saying.

    `among_sources` says that other errors of the same result are labelled, as (exp) is beside (mb).
    """
    if not label or label == unit or (not among_sources and _STANDARD.fullmatch(label)):
        return ""
    own = f"if it names a source, give it under sys, as in sys: {{{label}: 0.1}}"
    if _RELATIVE.fullmatch(label):
        mend = "give the file that `unit`, or write the error as a percentage, as in ± 0.5%"
        raise ValueError(f"({label}) could be the value's unit or mark a relative error; {mend}")
    rescaled = bool(unit) and not {label, label[1:]}.isdisjoint({unit, unit[1:]} - {""})
    if is_unit(label, clearly=among_sources and not rescaled):
        target = f"the file's unit, {unit!r}," if unit else "the file's `unit`"
        mend = f"units are never converted, so convert the numbers to {target} and write them alone"
        ending = "" if is_unit(label, clearly=True) else f"; {own}"
        raise ValueError(f"({label}) is a unit, not a source of uncertainty; {mend}{ending}")
    if not among_sources and _NO_STANDARD_ERROR.fullmatch(label):
        mend = (
            f"give the standard error alone, or its coverage factor or level, as in (k=2) or (95% CL); {own}"
        )
        raise ValueError(f"({label}) does not say how many standard errors this is; {mend}")
    return label


def source_name(label: str) -> str:
    """`stat`, `sys` or `error` for any spelling of those, and otherwise the label itself."""
    return _PARTS.get(_ERROR_WORD.sub("", re.sub("[ ._]", "", label.lower())), label)


def read_labels(typed: str, words: list[list[str]], unit: str) -> tuple[list[str], list[float]]:
    """Each error's source and coverage factor, from what stands in brackets after it."""
    split = [[split_coverage(word) for word in own] for own in words]
    labels, factors = [], []
    for own in split:
        among = any(rest for other in split if other is not own for _, rest in other)
        named = [name for _, rest in own if (name := _source_label(rest, unit, among_sources=among))]
        stated = sorted((coverage for coverage, _ in own if coverage), key=lambda each: each.from_level)
        if len(named) > 1 or any(_GARBLED_COVERAGE.match(name) for name in named):
            raise ValueError(f"{typed} has a label that is unclear; write one, such as (stat) or (k=2)")
        labels.append(source_name(named[0]) if named else "")
        factors.append(stated[0].factor if stated else None)
    if None in factors and factors[-1] not in (None, 1):
        mend = "give each its own, as in ± 2 (stat, k=2) ± 1 (sys, k=1)"
        raise ValueError(f"{typed} does not say which errors the coverage factor is for; {mend}")
    return labels, [factor or 1.0 for factor in factors]


def named_sources(labels: list[str]) -> list[str]:
    """A lone error without a label is the total, and two are stat and sys."""
    spare = [name for name in ("stat", "sys") if name not in labels] if len(labels) > 1 else ["error"]
    if labels.count("") > len(spare):
        raise ValueError("these errors cannot be told apart; label each, as in ± 0.3 (stat) ± 0.1 (lumi)")
    sources = [label or spare.pop(0) for label in labels]
    if len({source.lower() for source in sources}) < len(sources):
        raise ValueError("two errors have the same label; give each its own")
    return sources
