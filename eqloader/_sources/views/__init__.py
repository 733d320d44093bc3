"""Datasets made of other datasets, with no copy of the data."""
