"""A document's keys → a Table."""
