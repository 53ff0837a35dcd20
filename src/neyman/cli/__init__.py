"""The command line: arguments in, library calls, tables out.

Each command imports what it needs when it runs, so that `--help` does not wait for JAX.
"""

import sys

from neyman.cli.commands import app
from neyman.cli.spelling import spell_what_cannot_be_printed


def main() -> None:
    spell_what_cannot_be_printed()
    try:
        app(prog_name="neyman")
    except (ValueError, OSError, MemoryError) as error:
        print(f"neyman: {str(error) or 'There is not enough memory for this input.'}", file=sys.stderr)
        sys.exit(2)
