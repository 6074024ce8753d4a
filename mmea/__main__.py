"""Run the command line with `python -m mmea`."""

import sys

from mmea.cli import main

sys.exit(main())
