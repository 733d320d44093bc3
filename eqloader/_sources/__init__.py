"""Where rows come from. Everything here is NumPy, on the host."""
