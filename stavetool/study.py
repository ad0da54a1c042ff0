"""What a study that reruns the combiners many times returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stavetool.options import Options
from stavetool.results import Estimate, Listing


def flattened(estimate: Estimate) -> dict[str, Any]:
    """An estimate as cells of a table. `low` and `high` are the outer ends of all its pieces."""
    low, high, pieces = estimate.intervals[0][0], estimate.intervals[-1][1], len(estimate.intervals)
    errors = {"minus": estimate.minus, "plus": estimate.plus}
    ends = {"low": low, "high": high, "pieces": pieces, "intervals": estimate.intervals}
    return {"value": estimate.value, **errors, **ends}


@dataclass(frozen=True)
class Study:
    title: str
    file: str
    options: Options
    listings: tuple[Listing, ...]  # JSON holds them all, by key; CSV holds the first
    notes: tuple[str, ...] = ()
    subject: str = ""  # one line on what was varied or drawn
    unit: str = ""
    digest: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # further top-level keys for JSON
    printed: tuple[Listing, ...] = ()  # the same figures arranged for people; by default `listings`

    def records(self, key: str) -> list[dict[str, Any]]:
        """One listing's rows by column key, or none if there is no such listing."""
        return [
            {column.key: cell for column, cell in zip(listing.columns, row, strict=True)}
            for listing in self.listings
            if listing.key == key
            for row in listing.rows
        ]
