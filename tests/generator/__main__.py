"""Tries the programs of some seeds, and keeps their folders. In the folder `tests`:

    python3 -m generator FOLDER FIRST [LAST]

FOLDER/SEED holds the source, the files that hotcold wrote, and `commands`, which repeats each step.
"""

import sys
from pathlib import Path

from harness import Failed, argument_parser

from .trial import try_seeds

parser = argument_parser(__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int, nargs="?")
arguments = parser.parse_args()
arguments.folder.mkdir(parents=True, exist_ok=True)
seeds = range(arguments.first, (arguments.last or arguments.first) + 1)
try:
    print(try_seeds(arguments.folder.resolve(), seeds, keep=True))
except Failed as failure:
    sys.exit(str(failure))
