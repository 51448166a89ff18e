"""The command line. Each command is a module with `add_arguments` and `run`. The module's docstring
is the command's help."""

import argparse
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence

import kernbind
from kernbind import _core
from kernbind._loading.command_line import Parser, printable

_COMMANDS = "run", "inspect", "build", "bench", "python", "check", "doctor", "cache"
_FAILED, _MISUSED, _BY_SIGNAL = 1, 2, 128


def _parsers() -> tuple[Parser, dict[str, Parser]]:
    top = Parser(
        "kernbind",
        description="Runs, inspects and times the functions of an unmodified CUDA source file.",
        epilog="`kernbind COMMAND --help` has the details. The exit status is 0 for success, 1 for "
        "a\nfailure, and 2 for a mistake in the command line.",
    )
    top.add_argument("--version", action="version", version=f"kernbind {kernbind.__version__}")
    commands = top.add_subparsers(metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary, _, details = (module.__doc__ or "").partition("\n\n")
        parser = commands.add_parser(name, help=summary, description=summary, epilog=details)
        parser.set_defaults(command=module.run)
        module.add_arguments(parser)
    return top, commands.choices


def _parse(words: Sequence[str]) -> argparse.Namespace:
    top, commands = _parsers()
    if words and words[0] == "python" and words[1:] not in (["-h"], ["--help"]):
        return commands["python"].parse_args([], argparse.Namespace(for_python=words[1:]))
    # argparse mixes options and positionals only if there are no subcommands, so use the command's
    # own parser. `check` is excluded, since the options after a script belong to the script.
    if words and words[0] in commands and words[0] != "check":
        return commands[words[0]].parse_anywhere(words[1:])
    return top.parse_args(words)


def _run(words: Sequence[str]) -> int:
    try:
        options = _parse(words)
        status: int = options.command(options) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # Redirect stdout, or Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BY_SIGNAL + signal.SIGPIPE
    except (kernbind.Error, OSError, MemoryError) as error:
        print(printable(f"kernbind: {error}"), file=sys.stderr)
        is_mistake = isinstance(error, (TypeError, ValueError, OverflowError, KeyError))
        return _MISUSED if is_mistake else _FAILED


def main() -> int:
    # Python's own handler would not run until host code returned, so let Ctrl-C kill the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _core.explain_crashes()
    warnings.formatwarning = lambda message, *where, **more: printable(f"{message}\n")
    for stream in sys.stdout, sys.stderr:  # A source's comments may be in any encoding.
        getattr(stream, "reconfigure", dict)(errors="replace")
    return _run(sys.argv[1:])
