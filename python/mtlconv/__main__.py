"""The command line: `python -m mtlconv`."""

import argparse
import sys
from pathlib import Path

from . import (
    DeviceError,
    __version__,
    _check,
    _model_arguments,
    _model_commands,
    bench,
    devices,
    get_library_dir,
)
from .bench import report
from .bench.measure import without_tuning_cache


def _info(args: argparse.Namespace) -> None:
    print(_check.versions())
    for device in args.device or devices():
        _check.print_device(device)


@without_tuning_cache()
def _check_devices(args: argparse.Namespace) -> int:
    if args.model:
        return _model_commands.check(args)
    if args.shapes or args.outputs or args.dtype or args.input:
        raise ValueError("--shape, --dtype, --outputs and --input are for a MODEL")
    print(_check.versions())
    verdicts = {}
    for device in args.device or devices():
        _check.print_device(device)
        verdicts[device] = _check.check_device(device)
    failed = ", ".join(device for device, verdict in verdicts.items() if not verdict.passed)
    notes = {device: v.lines for device, v in verdicts.items() if report.is_wanted(device)}
    sys.stdout.flush()
    if failed:
        print(f"\nFAILED on {failed}. Please report this, with the text above.", file=sys.stderr)
    else:
        print("\nAll passed.")
    if notes:
        report.print_block(notes)
    return 1 if failed else 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mtlconv")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print the folder for CMake's -Dmtlconv_DIR="
    )
    commands = parser.add_subparsers(dest="command")

    def add(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        return command

    info = add("info", _info, "show the devices, their limits and how their kernels were built")
    check = add(
        "check",
        _check_devices,
        "run every kernel against a float64 reference, or each layer of a model against the CPU",
    )
    bench.add_arguments(
        add("bench", bench.run, "time real layers or a model against the installed peers")
    )
    profile = add("profile", _model_commands.profile, "time each launch of a model")
    convert = add("convert", _model_commands.convert, "save a model as a .mtlconv file")
    for command in info, check:
        command.add_argument("--device", action="append", help="only this device (default: all)")
    for command in check, profile, convert:
        command.add_argument("model", metavar="MODEL", nargs="?" if command is check else None)
        command.add_argument(
            "--dtype",
            choices=["float32", "float16"],
            help="default: float32, or a saved model's own",
        )
        _model_arguments.add_arguments(command)
    check.add_argument(
        "--input",
        nargs="+",
        metavar="FILE",
        help="a .npy file for each input (default: noise from 0 to 1)",
    )
    profile.add_argument("--device", help="default: the first GPU, else the CPU")
    profile.add_argument("--tune", action="store_true", help="tune the model first")
    convert.add_argument("out", metavar="OUT", type=Path)

    args = parser.parse_args()
    if args.cmake_dir:
        print(Path(get_library_dir(), "cmake", "mtlconv"))
    elif args.command is None:
        parser.error("name a command")
    else:
        try:
            sys.exit(args.run(args))
        except (DeviceError, ImportError, MemoryError, OSError, ValueError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
