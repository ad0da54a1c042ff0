"""The `source_correlations` key."""

from collections.abc import Sequence as Many
from dataclasses import dataclass

import numpy as np

from stavetool.blocks import is_one_nuisance
from stavetool.read.fields import Reader
from stavetool.read.matrices import ROUNDING
from stavetool.read.nodes import Node, Sequence
from stavetool.read.numbers import shown
from stavetool.read.yaml.correlations import coefficient
from stavetool.read.yaml.parts import Part
from stavetool.table import Source, suggestion


@dataclass(frozen=True)
class Link:
    reader: Reader
    node: Sequence
    names: tuple[str, str]  # in lower case
    rho: float


def read_links(top: Part) -> list[Link]:
    links: dict[frozenset[str], Link] = {}
    for part in top.walk():
        reader = part.reader
        for node in reader.items(part.fields.get("source_correlations"), "source_correlations"):
            if not isinstance(node, Sequence) or len(node.items) != 3:
                mend = "write source_correlations: [[btag-A, btag-B, 0.5]]"
                reader.error(node, f"an entry is two sources and their correlation; {mend}")
                continue
            first, second = (reader.text(item).lower() for item in node.items[:2])
            if (rho := reader.parsed(node.items[2], coefficient)) is None:
                continue
            kept = links.setdefault(frozenset((first, second)), Link(reader, node, (first, second), rho))
            if first == second:
                reader.error(node, "this pairs a source with itself; name two different ones")
            elif kept.rho != rho and (kept.reader is reader or kept.reader is not top.reader):
                reader.error(node, "this pair is given twice, with different correlations; keep one")
    return list(links.values())


def checked_links(links: list[Link], sources: Many[Source]) -> tuple[tuple[str, str, float], ...]:
    by_name = {source.name.lower(): source for source in sources}

    def usable(reader: Reader, node: Node, name: str) -> bool:
        if name not in by_name:
            mend = suggestion(name[:40], [source.name for source in sources][:500]) or "; check its name"
            reader.error(node, f"no measurement uses the source {shown(reader.text(node))}{mend}")
        elif not is_one_nuisance(by_name[name]):
            cause = f"{shown(by_name[name].name)} is not one nuisance parameter"
            reader.error(node, f"{cause}; make its correlation full, or give each part its own name")
        else:
            return True
        return False

    sound = [link for link in links if sum(map(usable, [link.reader] * 2, link.node.items, link.names)) == 2]
    if not (sound := [link for link in sound if link.rho]):
        return ()
    names = list(dict.fromkeys(name for link in sound for name in link.names))
    rho, position = np.eye(len(names)), {name: index for index, name in enumerate(names)}
    for link in sound:
        first, second = (position[name] for name in link.names)
        rho[first, second] = rho[second, first] = link.rho
    values, vectors = np.linalg.eigh(rho)
    if values[0] < -ROUNDING:
        worst = [names[index] for index in np.argsort(-abs(vectors[:, 0]))[:3]]
        link = max(sound, key=lambda link: sum(name in worst for name in link.names))
        listed = ", ".join(shown(by_name[name].name) for name in worst)
        cause = f"the correlations between {listed} cannot all hold (they are not positive semi-definite)"
        link.reader.error(link.node, f"{cause}; weaken them, or add the pairs that they imply")
    return tuple((by_name[link.names[0]].name, by_name[link.names[1]].name, link.rho) for link in sound)
