"""Combine measurements, above all those that disagree."""
