"""What the words in brackets after an error mean: a source, a coverage factor, or a unit."""

import re
from typing import NamedTuple

_FACTOR = re.compile(
    r"\bk\s*[=≈]\s*(?P<k>\d+(?:\.\d+)?)"
    r"|(?<![\w.])(?P<n>\d+(?:\.\d+)?)[\s-]*(?:σ|\\?sigmas?\b|sig\b|s\.?[de]\b\.?|(?-i:s)\b)",
    re.IGNORECASE,
)
_INTERVAL = r"(?:c\.?[il]\b\.?|conf(?:\.|idence)?(?: (?:level|interval))?)"
_LEVEL = re.compile(
    rf"(?<![a-z])(?:c\.?[il]\.?|p\s*=)[\s_=]*(?P<after>\d\d(?:\.\d+)?)\s*%?"
    rf"|(?<![\w.])(?P<before>\d\d(?:\.\d+)?)\s*(?:%\s*{_INTERVAL}?|{_INTERVAL})",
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
    elif level and (percent := float(level["after"] or level["before"])) >= 50:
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


def source_label(label: str, unit: str, *, among_sources: bool) -> str:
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
