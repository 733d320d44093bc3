from . import arrays, jpegs, large_rows, shuffling

CASES = shuffling.CASES | arrays.CASES | large_rows.CASES | jpegs.CASES
