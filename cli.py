"""The same program as the `moralpath` command."""

import sys

from moralpath.cli import main

if __name__ == "__main__":
    sys.exit(main())
