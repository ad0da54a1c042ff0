"""The declarations of every file, and the measurements' uncertainties → Sources."""

from collections.abc import Set
from dataclasses import replace
from itertools import islice

import numpy as np

from stavetool.errors import Diagnostic
from stavetool.read.numbers import shown
from stavetool.read.yaml.correlations import Stated, by_levels, overlaid, read_correlation
from stavetool.read.yaml.declarations import Declaration, Declarations
from stavetool.read.yaml.groups import Groups, Pending
from stavetool.read.yaml.parts import Part
from stavetool.read.yaml.rows import UNNAMED_SOURCES, Rows
from stavetool.read.yaml.spelling import meant_name, meant_part
from stavetool.read.yaml.uses import DOWN, RELATIVE, SIGNED, UP, Uses
from stavetool.table import Floats, Indices, PostFit, Source, suggestion

MOST_COMPARED = 500  # names, as each is held against every other


def read_sources(top: Part, rows: Rows, linked: Set[str]) -> tuple[tuple[Source, ...], tuple[PostFit, ...]]:
    """Every source that affects a measurement: stat, sys and error first, then the named ones.

    `linked` are those in `source_correlations`, in lower case.
    """
    builder = _Builder(top, rows, linked)
    names = dict.fromkeys((*UNNAMED_SOURCES, *builder.declared, *rows.uses))
    sources = [source for name in names if name in rows.uses and (source := builder.source(name))]
    builder.question_names()
    _refuse_split_totals(rows, sources)
    return tuple(sources), tuple(builder.groups.postfits)


class _Builder:
    def __init__(self, top: Part, rows: Rows, linked: Set[str]) -> None:
        self.top, self.rows, self.linked = top, rows, linked
        self.row_r, self.groups = np.array(rows.r), Groups()
        self.files = {part: Declarations(part, rows) for part in top.walk()}
        self.declared = {n: d for file in self.files.values() for n, d in file.by_key.items()}
        for name, declared in (self.declared | self.files[top].by_key).items():
            if name in rows.uses and name not in UNNAMED_SOURCES:
                rows.uses[name].name = declared.key.text
        for part in self.files:
            self.groups.read(part, rows)
        for file in self.files.values():
            file.settle(rows)
        self.lone: list[str] = []  # named sources of which nothing is said

    def source(self, name: str) -> Source | None:
        rows, uses = self.rows, self.rows.uses[name]
        kept = np.logical_or(uses.sizes[UP], uses.sizes[DOWN])
        for fitted in self.groups.fitted.get(name, ()):
            kept |= np.isin(uses.rows, fitted.rows)  # even with no shift, the fit has constrained it
        affected, sizes = uses.rows[kept], uses.sizes.compress(kept, 1)
        pieces = self._pieces(self.top, name, affected)
        if not len(affected):
            return None
        said = [(part, d) for part, file in self.files.items() if (d := file.of(name))]
        stated = self._whole(name, affected, pieces, said)
        if (
            stated.assumption == "none"
            and name not in self.linked
            and np.count_nonzero(np.signbit(sizes[UP]))
        ):
            # `correlation: 0` keeps its signs, ready for the day when the number changes.
            reversed_ = np.signbit(sizes[UP]) & (sizes[SIGNED] == 0)
            for row in affected[reversed_ & (sizes[DOWN] > 0)].tolist() if stated.signless else ():
                mend = "drop the sign, or state the source's correlation under sources"
                rows.readers[row].error(uses.node(row), f"an uncorrelated error cannot be negative; {mend}")
            sizes[[UP, DOWN]] = np.where(reversed_, sizes[[DOWN, UP]], sizes[[UP, DOWN]])
        source = Source(
            uses.name,
            affected,
            sizes[UP],
            sizes[DOWN],
            relative=sizes[RELATIVE] > 0,
            r=np.zeros(len(affected)) if name == "stat" else self.row_r[affected],
            blocks=tuple(sorted(stated.blocks, key=lambda block: int(block.rows[0]))),
            assumption=stated.assumption,
            place=said[0][1].place if said else stated.place,
            of="measured" if name in ("stat", "error") else "fitted",
            category=next((declared.category for _, declared in said if declared.category), ""),
        )
        if said:
            return self._described(source, said)
        return self._beside_stat(source) if name == "sys" and source.relative.any() else source

    def _beside_stat(self, source: Source) -> Source:
        """A row that quotes both stat and a plain sys in percent means both of its own value."""
        stat = self.rows.uses.get("stat")
        if stat is None or any(file.of("stat") for file in self.files.values()):
            return source
        both = source.relative & np.isin(source.rows, stat.rows[stat.sizes[RELATIVE] > 0])
        base = np.where(both, np.abs(np.array(self.rows.values)[source.rows]), 1.0)
        return replace(source.scaled(base), relative=source.relative & ~both)

    def _pieces(self, part: Part, name: str, affected: Indices) -> list[Stated]:
        """What this file and those that it includes say of the source, for rows that do not overlap."""
        rows, reader, own = self.rows, part.reader, part.among(affected)
        pieces = [piece for child in part.children for piece in self._pieces(child, name, affected)]
        declared = self.files[part].of(name)
        if declared and declared.covariance:
            pieces = [declared.covariance]
        elif declared and declared.correlation:
            pieces = [read_correlation(reader, declared.correlation, rows, part.scope, own, pieces)]
        elif pieces and name not in UNNAMED_SOURCES and len(pieces[0].rows) < len(own):
            pieces = self._joined(name, own, pieces)
        local = []
        for each in self.groups.statements.get((part, name), ()):
            if isinstance(each, Pending):
                members = np.intersect1d(each.members, own)
                local.append(read_correlation(reader, each.node, rows, each.members, members))
            else:
                local.append(each)
        if local and pieces:
            inside = np.concatenate([each.rows for each in local])
            if any(np.isin(piece.rows, inside).any() for piece in pieces):
                return [overlaid(overlaid(pieces[0], pieces[1:]), local)]
        return [piece for piece in pieces + local if len(piece.rows)]

    def _joined(self, name: str, affected: Indices, pieces: list[Stated]) -> list[Stated]:
        """Sources of the same name are one source, so what the included files agree on holds for all."""
        first = pieces[0]
        if first.levels and all(piece.levels == first.levels for piece in pieces):
            return [
                replace(by_levels(self.rows, affected, *first.levels, first.place), signless=first.signless)
            ]
        if any(piece.levels and piece.levels[1] for piece in pieces):
            words = " and ".join(dict.fromkeys(piece.assumption for piece in pieces))
            cause = (
                f"the included files give {shown(self.rows.uses[name].name)} different correlations, {words}"
            )
            self._report(f"{cause}; state the one to use under sources in the including file", pieces[-1])
            return [Stated(affected, [], "full", first.place)]
        return pieces

    def _whole(
        self, name: str, affected: Indices, pieces: list[Stated], said: list[tuple[Part, Declaration]]
    ) -> Stated:
        rows, uses, fitted = self.rows, self.rows.uses[name], self.groups.fitted.get(name, [])
        first = int(affected[0])
        place = pieces[0].place if pieces else rows.readers[first].place(uses.node(first))
        unstated = Stated(affected, [], "none", place, signless=True)
        covered = len(pieces) == 1 and len(pieces[0].rows) == len(affected)
        stated = pieces[0] if covered else overlaid(unstated, pieces)
        if name in UNNAMED_SOURCES:
            return overlaid(stated, fitted)
        if len(fitted) == 1 and len(fitted[0].rows) == len(affected) and not (pieces and len(affected) > 1):
            return by_levels(rows, affected, 1.0, 1.0, place)
        loose = len(affected) - sum(len(piece.rows) for piece in pieces)
        if not pieces and not said:
            self.lone.append(name)
        if loose > 1 and said and not pieces and not fitted:
            part, declared = said[0]
            mend = "so none is assumed; add `correlation`"
            part.reader.warn(declared.key, f"{shown(uses.name)} states no correlation, {mend}")
        elif loose > 1:
            row = int(affected[1])
            rows.readers[row].error(uses.node(row), _undeclared(uses, list(self.declared)))
        elif pieces and len(pieces) + loose > 1 and not all(piece.levels and said for piece in pieces):
            cause = f"nothing says how {shown(uses.name)} is correlated between groups, so it is not"
            mend = f"add {shown(uses.name)}: {{correlation: {{between: 0}}}} under sources, or another number"
            rows.reader.problems.append(Diagnostic(f"{cause}; {mend}", place, "warning"))
        elif len(affected) == 1 and stated.assumption not in ("none", "covariance") and not rows.faulty:
            exact = self.files[self.top].by_key.get(name)
            if exact and exact.correlation and name not in self.linked:
                cause = (
                    f"only {rows.label(first)} uses the source {shown(uses.name)}, so it correlates nothing"
                )
                mend = "check its name in the other measurements, or make its correlation none"
                self.top.reader.warn(exact.key, f"{cause}; {mend}")
        return stated

    def _described(self, source: Source, said: list[tuple[Part, Declaration]]) -> Source:
        """With r, `of` and `common_scale`, each of which a file sets for its own rows only."""
        size = len(source.rows)
        r, common = source.r.copy(), np.zeros(size, bool)
        measured = np.full(size, source.of == "measured")
        for part, _ in said:
            measured[(part.start <= source.rows) & (source.rows < part.stop)] = False
        for part, declared in reversed(said):
            own = (part.start <= source.rows) & (source.rows < part.stop)
            for column, given in ((r, declared.r), (common, declared.common_scale)):
                column[own] = column[own] if given is None else given
            measured[own] = measured[own] if declared.of is None else declared.of == "measured"
        if common.any() and not common.all():
            cause = f"only some of the files that use {shown(source.name)} give it a common_scale"
            mend = "set it in the including file, or give each file's source its own name"
            self.rows.reader.problems.append(Diagnostic(f"{cause}; {mend}", source.place))
        source = replace(
            source, r=r, common_scale=bool(common.all()), of="measured" if measured.all() else "fitted"
        )
        # Where the files differ, the percentages of measured values become plain sizes.
        if source.follows_fit and (settled := measured & source.relative).any():
            values: Floats = np.array(self.rows.values)[source.rows]
            values = abs(values) if source.assumption == "none" else values
            return replace(source.scaled(np.where(settled, values, 1.0)), relative=source.relative & ~settled)
        return source

    def _report(self, message: str, stated: Stated) -> None:
        self.rows.reader.problems.append(Diagnostic(message, stated.place))

    def question_names(self) -> None:
        """A source that is used once needs no declaration, so a mistyped name would pass for a new source."""
        rows, known = self.rows, list(islice(self.declared, MOST_COMPARED))
        lone = (name for name in self.lone if len(rows.uses[name].rows) == 1 and name not in self.linked)
        for name in islice(lone, MOST_COMPARED):
            uses, near = rows.uses[name], meant_name(name, known)
            if near and near in rows.uses and uses.rows[0] in rows.uses[near].rows:
                near = None  # the row quotes both, so they are two
            if meant := (self.declared[near].key.text if near else meant_part(name)):
                cause = f"{shown(uses.name)} is taken as a separate, uncorrelated systematic"
                mend = f"did you mean {shown(meant)}? If not, declare it under sources with correlation none"
                rows.readers[uses.rows[0]].warn(uses.nodes[0], f"{cause}; {mend}")
        for (part, name), statements in self.groups.statements.items() if not rows.faulty else ():
            for each in statements:
                used = rows.uses[name].rows if name in rows.uses else np.zeros(0, np.intp)
                if isinstance(each, Pending) and not np.isin(each.members, used).any():
                    hint = "" if len(used) else suggestion(name[:40], islice(rows.uses, MOST_COMPARED))
                    cause = f"no measurement of this group has the source {shown(each.key.text)}"
                    part.reader.error(each.key, cause + (hint or "; name one that its rows have"))


def _undeclared(uses: Uses, declared: list[str]) -> str:
    cause = (
        f"{shown(uses.name)} is used by several measurements, so its correlation must be stated under sources"
    )
    mend = f"; add {shown(uses.name)}: {{correlation: full}}, or none, or group"
    if part := meant_part(uses.name):
        return f"{cause}; did you mean {part!r}?"
    return cause + (suggestion(uses.name[:40], declared[:200]) or mend)


def _refuse_split_totals(rows: Rows, sources: list[Source]) -> None:
    total = next((source for source in sources if source.name == "error"), None)
    if total is not None and len(sources) > 1:
        split = np.zeros(len(rows), bool)
        for source in sources:
            split[source.rows] |= source is not total
        for row in total.rows[split[total.rows]].tolist():
            rows.error(
                row, "error is the unsplit total and cannot stand beside stat or sys; call it one of those"
            )
