"""The memory-mapped store. `docs/stores.md` specifies its format."""
