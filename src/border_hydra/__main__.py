"""`python -m border_hydra`."""

import sys

from border_hydra.commands.main import main

if __name__ == "__main__":
    sys.exit(main())
