"""Release 0.1, as a peer."""

import subprocess
from pathlib import Path

from .case import Skip

ROOT = Path(__file__).parents[1]
COMMIT = "077d04b"


def check_out(folder):
    """Unpack the release's package into `folder`."""
    command = ["git", "-C", ROOT, "archive", COMMIT, "eqloader"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise Skip(f"needs a clone that has commit {COMMIT}") from None
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
