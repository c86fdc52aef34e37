"""The command-line interface: a thin layer over the Python interface."""

import gc
from collections.abc import Sequence

from . import arguments, commands, console


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv`), and return its exit status."""
    args = arguments.build_parser().parse_args(argv)
    run = commands.COMMANDS[args.command]
    # Imports allocate many objects but no garbage, so collect less often.
    gc.set_threshold(100_000)
    exit_status = console.run_command(lambda: run(args), args)
    gc.freeze()  # spares the interpreter a scan of all those objects at exit
    return exit_status
