from . import (
    arrays,
    augmenting,
    behaviour,
    by_hand,
    checking,
    clips,
    cold_start,
    host_cost,
    jpegs,
    large_rows,
    objects,
    photographs,
    remote,
    sequences,
    shards,
    shuffling,
    tables,
    user_code,
    views,
    writing,
)

CASES = shuffling.CASES | arrays.CASES | large_rows.CASES | objects.CASES
CASES |= user_code.CASES | jpegs.CASES | augmenting.CASES | photographs.CASES
CASES |= tables.CASES | sequences.CASES | views.CASES | remote.CASES
CASES |= shards.CASES | clips.CASES
MEASUREMENTS = cold_start.MEASUREMENTS | host_cost.MEASUREMENTS
MEASUREMENTS |= behaviour.MEASUREMENTS | sequences.MEASUREMENTS
MEASUREMENTS |= writing.MEASUREMENTS | checking.MEASUREMENTS | remote.MEASUREMENTS
MEASUREMENTS |= by_hand.MEASUREMENTS
