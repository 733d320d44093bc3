"""eqloader and its peers, side by side. `docs/performance.md` gives the method."""

import os

# NVIDIA's advice for DALI with JAX. Every contender inherits it, ours and the peers'.
_NO_GRAPHS = "--xla_gpu_enable_command_buffer="
if _NO_GRAPHS not in os.environ.get("XLA_FLAGS", "").split():
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_NO_GRAPHS}".strip()
