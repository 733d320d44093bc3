from . import (
    arrays,
    behaviour,
    host_cost,
    jpegs,
    large_rows,
    objects,
    sequences,
    shuffling,
    tables,
)

CASES = shuffling.CASES | arrays.CASES | large_rows.CASES | objects.CASES
CASES |= jpegs.CASES | tables.CASES | sequences.CASES
MEASUREMENTS = host_cost.MEASUREMENTS | behaviour.MEASUREMENTS | sequences.MEASUREMENTS
