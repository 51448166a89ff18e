"""Compile files into a bundle, which kb.load opens with no compiler.

Building needs no GPU. GPUs newer than the last --arch run the bundle's PTX. The bundle has the
template instances that the source uses, and those given with --instance.
"""

import argparse

from kernbind._loading import command_line
from kernbind._loading.load import write_bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="CUDA source files")
    parser.add_argument("-o", dest="out", metavar="OUT.kb", required=True, help="the file to write")
    parser.add_argument(
        "--arch", metavar="75,80,90,cpu", action="append", help="the targets (default: as shown)"
    )
    parser.add_argument(
        "--instance",
        dest="instances",
        metavar="SPELLING",
        action="append",
        default=[],
        help="add a template instance, such as 'scale<float>'",
    )
    command_line.add_compiler_options(parser)


def run(options: argparse.Namespace) -> None:
    write_bundle(
        options.files,
        options.out,
        archs=",".join(options.arch) if options.arch else None,
        instances=options.instances,
        **command_line.compiler_options(options),
    )
