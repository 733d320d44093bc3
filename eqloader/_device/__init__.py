"""The stages that put a batch on its devices, and transform it there."""
