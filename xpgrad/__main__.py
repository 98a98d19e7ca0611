import sys

from xpgrad.cli import main

sys.exit(main())
