"""The command line: arguments in, library calls, tables out.

Each command imports what it needs when it runs, so that `--help` does not wait for JAX.
"""

import sys

from neyman.cli.commands import app


def main() -> None:
    try:
        app(prog_name="neyman")
    except (ValueError, OSError, MemoryError) as error:
        print(f"neyman: {str(error) or 'There is not enough memory for this input.'}", file=sys.stderr)
        sys.exit(2)
