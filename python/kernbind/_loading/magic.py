"""The `%%kernbind` cell magic."""

import sys
from typing import Any

from kernbind._base.errors import Error


def _run_cell(shell: Any, line: str, cell: str) -> None:
    import shlex

    from IPython.core.error import UsageError

    from kernbind._loading import command_line

    parser = command_line.Parser("%%kernbind", description="Loads the cell as CUDA source.")
    parser.add_argument(
        "name", nargs="?", help="a variable for the module; omit it to import every name"
    )
    command_line.add_options(parser)
    command_line.add_check(parser)
    try:
        options = parser.parse_args(shlex.split(line))
        if options.name and not options.name.isidentifier():
            raise UsageError(f"{options.name!r} cannot name a variable")
        # Add a line for the magic itself, so that line numbers match the notebook's.
        module = command_line.load(options, text="\n" + cell)
    except SystemExit:  # After --help.
        return
    except (Error, ValueError) as error:  # IPython shows a UsageError with no traceback.
        raise UsageError(str(error)) from None
    shell.push({options.name: module} if options.name else {name: module[name] for name in module})


def load_ipython_extension(shell: Any) -> None:
    """Registers `%%kernbind`. Runs on `%load_ext kernbind`, or on `import kernbind` in IPython."""

    def kernbind(line: str, cell: str) -> None:
        """Loads the cell as CUDA source. `%%kernbind m` puts the module in `m`. With no name, each
        function, variable and struct becomes a variable. `%%kernbind --help` lists the options."""
        _run_cell(shell, line, cell)

    from IPython.core.magic import no_var_expand

    shell.register_magic_function(no_var_expand(kernbind), "cell")


def register_if_in_ipython() -> None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None:
        load_ipython_extension(shell)
