"""Sheets of rows → the nodes of a document."""
