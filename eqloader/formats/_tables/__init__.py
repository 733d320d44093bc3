"""Reading text tables, and giving their cells types. The layouts share it."""
