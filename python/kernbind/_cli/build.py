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
    command_line.add_bundle_options(parser)


def run(options: argparse.Namespace) -> None:
    write_bundle(options.files, options.out, **command_line.bundle_options(options))
