"""The stages that work on NumPy columns: read, preprocess, pad and conform."""
