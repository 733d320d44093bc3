from . import (
    arrays,
    behaviour,
    host_cost,
    jpegs,
    large_rows,
    objects,
    remote,
    sequences,
    shuffling,
    tables,
    writing,
)

CASES = shuffling.CASES | arrays.CASES | large_rows.CASES | objects.CASES
CASES |= jpegs.CASES | tables.CASES | sequences.CASES | remote.CASES
MEASUREMENTS = host_cost.MEASUREMENTS | behaviour.MEASUREMENTS | sequences.MEASUREMENTS
MEASUREMENTS |= writing.MEASUREMENTS | remote.MEASUREMENTS
