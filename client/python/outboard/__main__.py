import sys

from outboard._cli import main

sys.exit(main())
