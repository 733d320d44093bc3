"""`as_source`, and the public functions that take any dataset."""
