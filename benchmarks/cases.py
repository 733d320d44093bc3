from . import arrays, behaviour, host_cost, jpegs, large_rows, shuffling

CASES = shuffling.CASES | arrays.CASES | large_rows.CASES | jpegs.CASES
MEASUREMENTS = host_cost.MEASUREMENTS | behaviour.MEASUREMENTS
