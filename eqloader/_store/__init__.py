"""The store: reading and writing it. `docs/store-format.md` specifies its format."""
