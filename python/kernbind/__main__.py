"""`python -m kernbind`."""

import sys

from kernbind._cli import main

sys.exit(main())
