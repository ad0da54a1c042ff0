"""The `groups` key: each experiment's own matrices, or the outcome of its own fit."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from stavetool.blocks import matrix_blocks, members_of
from stavetool.read.fields import Reader
from stavetool.read.matrices import read_matrix
from stavetool.read.nodes import Node, Scalar
from stavetool.read.numbers import shown
from stavetool.read.yaml.correlations import Stated, checked_covariance, read_covariance
from stavetool.read.yaml.parts import Part
from stavetool.read.yaml.rows import UNNAMED_SOURCES, Rows
from stavetool.table import Floats, Indices, PostFit, suggestion

KEYS = ("correlation", "covariance", "postfit")
POSTFIT_KEYS = ("names", "covariance", "hessian", "pulls")
MOST_VARIANCE = 1.5  # of a nuisance after a fit; data only narrow its unit prior, but a Hessian is rough


@dataclass(frozen=True, eq=False)
class Pending:
    """A group's correlation, which is read once all of the source's sizes are known."""

    key: Scalar
    node: Node
    members: Indices


@dataclass
class Groups:
    """What the `groups` of all files say. Sources go by their names in lower case."""

    statements: dict[tuple[Part, str], list[Stated | Pending]] = field(
        default_factory=lambda: defaultdict(list)
    )
    postfits: list[PostFit] = field(default_factory=list)
    fitted: dict[str, list[Stated]] = field(default_factory=lambda: defaultdict(list))  # set by a postfit

    def read(self, part: Part, rows: Rows) -> None:
        reader = part.reader
        entries = reader.entries(part.fields.get("groups"), "groups", str.strip)
        members = members_of(part.scope, rows.groups) if entries else {}
        for group, (key, node) in entries.items():
            if group not in members:
                mend = suggestion(group[:40], members) or f"; give its rows `group: {group[:40]}`"
                reader.error(key, f"no measurement is in the group {shown(group)}{mend}")
                rows.faulty.update(part.scope.tolist())
                continue
            fields = reader.fields(node, "a group", KEYS)
            self._matrices(part, fields, rows, members[group])
            if "postfit" in fields and not self._postfit(reader, fields["postfit"], rows, members[group]):
                rows.faulty.update(members[group].tolist())

    def _matrices(self, part: Part, fields: dict[str, Node], rows: Rows, members: Indices) -> None:
        reader = part.reader
        covariances, correlations = (
            reader.entries(fields.get(form), f"a group's {form}, which goes by source as in {{stat: ...}},")
            for form in ("covariance", "correlation")
        )
        for name, (key, node) in covariances.items():
            spelt = name if name in UNNAMED_SOURCES else key.text.strip()
            self.statements[part, name].append(read_covariance(reader, node, rows, members, spelt))
        for name, (key, node) in correlations.items():
            if name in covariances:
                reader.error(key, "a covariance already holds the correlation; keep one of the two")
            else:
                self.statements[part, name].append(Pending(key, node, members))

    def _postfit(self, reader: Reader, node: Node, rows: Rows, members: Indices) -> bool:
        group, place = rows.groups[members[0]], reader.place(node)
        fields = reader.fields(node, "postfit", POSTFIT_KEYS)
        if "names" not in fields or ("covariance" in fields) == ("hessian" in fields):
            reader.error(node, "a postfit needs names, and either a covariance or a hessian; give those")
            return False
        if any(fit.group == group for fit in self.postfits):
            reader.error(node, f"the group {shown(group)} has two postfits; give each fit its own group")
            return False
        if (named := _names(reader, fields["names"], rows, members)) is None:
            return False
        names, row_of = named
        if (covariance := _covariance(reader, fields, names)) is None:
            return False
        estimates = sorted(row_of, key=row_of.__getitem__)
        nuisances = [index for index in range(len(names)) if index not in row_of]
        own = np.array([row_of[index] for index in estimates])
        sources = [rows.uses_of(names[index]) for index in nuisances]
        stat = rows.uses_of("stat")
        taken = [(uses, row) for uses in (stat, *sources) for row in np.intersect1d(uses.rows, own).tolist()]
        for uses, row in taken:
            rows.readers[row].error(
                uses.node(row), f"the postfit already gives {shown(uses.name)}; remove it"
            )
        if taken:
            return False
        constrained, cross = (
            covariance[np.ix_(nuisances, nuisances)],
            covariance[np.ix_(nuisances, estimates)],
        )
        shifts = np.linalg.solve(constrained, cross)
        left = covariance[np.ix_(estimates, estimates)] - cross.T @ shifts
        scale = np.sqrt(left.diagonal())
        rho = (left + left.T) / 2 / scale / scale[:, None]
        np.fill_diagonal(rho, 1)
        stat.add_symmetric(own, scale, node)
        self.fitted["stat"].append(Stated(own, matrix_blocks(own, rho), "covariance", place))
        for uses, shift, variance in zip(sources, shifts, constrained.diagonal(), strict=True):
            uses.add_symmetric(own, shift, node)
            self.fitted[uses.name.lower()].append(Stated(own, [], "full", place))
            if variance > MOST_VARIANCE:
                cause = f"{shown(uses.name)} has a variance of {variance:.3g}, above its prior's 1"
                reader.warn(node, f"{cause}; give each nuisance parameter in units of its prior's width")
        spelt = tuple(uses.name for uses in sources)
        self.postfits.append(
            PostFit(group, own, spelt, constrained, _pulls(reader, fields.get("pulls"), spelt), place)
        )
        return True


def _names(
    reader: Reader, node: Node, rows: Rows, members: Indices
) -> tuple[list[str], dict[int, int]] | None:
    """The names, and the row that each is of. A row goes by its name, or else by its quantity."""
    items, before = reader.items(node, "names"), len(reader.problems)
    names, row_of, seen = [reader.text(item) for item in items], dict[int, int](), set[int | str]()
    for index, (item, name) in enumerate(zip(items, names, strict=True)):
        found = [row for row in members.tolist() if rows.names[row] == name]
        found = found or [row for row in members.tolist() if rows.quantities[row] == name]
        meant = found[0] if found else name.lower()
        if not name or meant in UNNAMED_SOURCES:
            reader.error(item, f"{shown(name)} cannot name a nuisance parameter; give it a name of its own")
        elif len(found) > 1:
            reader.error(
                item, f"{len(found)} measurements are named {shown(name)}; give them different names"
            )
        elif meant in seen:
            reader.error(item, f"{shown(name)} is given twice; keep one")
        elif found:
            row_of[index] = found[0]
        elif name in rows.names:
            reader.error(item, f"the measurement {shown(name)} is not in this group; move it, or rename it")
        seen.add(meant)
    if not row_of and len(reader.problems) == before:
        mend = f"list it by its name, as in {shown(rows.names[members[0]] or 'mass-A')}"
        reader.error(node, f"none of these names is a measurement of this group; {mend}")
    return (names, row_of) if len(reader.problems) == before else None


def _covariance(reader: Reader, fields: dict[str, Node], names: list[str]) -> Floats | None:
    form = "hessian" if "hessian" in fields else "covariance"
    matrix = read_matrix(reader, fields[form], names)
    if matrix is None or (found := checked_covariance(matrix, whole=True)) is None:
        return None
    _, scale, rho = found
    if (least := np.linalg.eigvalsh(rho)[0]) <= len(rho) * np.finfo(float).eps:
        cause = f"this {form} is not positive definite (scaled, its least eigenvalue is {least:.2g})"
        reader.error(fields[form], f"{cause}; check the order of names, or give more digits")
        return None
    if form == "hessian":
        inverse = np.linalg.inv(rho)
        rho, scale = (inverse + inverse.T) / 2, 1 / scale
    return rho * np.outer(scale, scale)


def _pulls(reader: Reader, node: Node | None, sources: tuple[str, ...]) -> Floats:
    position, pulls = {name.lower(): index for index, name in enumerate(sources)}, np.zeros(len(sources))
    for name, (key, pull) in reader.named_numbers(node, "pulls").items():
        if name.lower() in position:
            pulls[position[name.lower()]] = pull
        else:
            mend = suggestion(name[:40], sources) or "; use the sources in names"
            reader.error(key, f"{shown(name)} is no nuisance parameter of this fit{mend}")
    return pulls
