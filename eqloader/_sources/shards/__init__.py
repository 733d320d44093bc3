"""Files of tokens or other arrays, many at a time and in place."""
