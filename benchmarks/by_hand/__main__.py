import sys

from . import JOBS, row

for names in JOBS:
    if any(word in names[0] for word in sys.argv[1:]):
        print(row(names), flush=True)
