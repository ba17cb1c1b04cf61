"""``python -m mrjax``."""

from mrjax.cli import main

main()
