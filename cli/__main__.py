"""`python -m zkunlearn.cli`."""

from . import main

main()
