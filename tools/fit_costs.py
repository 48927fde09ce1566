"""Fit the GPU's table of constants in cpp/gpu/cost.cpp to times measured on this machine.

It needs the package installed, CMake and a C++ compiler, and builds in build/fit.
"""

import argparse
import itertools
import subprocess
import sys
from pathlib import Path

from mtlconv._cases import Case
from mtlconv.bench.workload import read_layers

ROOT = Path(__file__).resolve().parent.parent
SUITES = [ROOT / "python" / "mtlconv" / "bench" / f"{name}.json" for name in ("layers", "unusual")]


def describe(case: Case, batch: int, is_half: bool) -> str:
    """A line as fit_costs.cpp reads it."""
    numbers = [int(is_half), int(case.is_transposed), case.groups, batch, *case.x[1:], *case.y[1:]]
    for axis in 0, 1:
        numbers += case.w[1 + axis], case.stride[axis], case.dilation[axis], case.sides(axis)[0]
    return " ".join(map(str, numbers))


def build() -> Path:
    folder = ROOT / "build" / "fit"
    for arguments in (
        ["-S", str(ROOT), "-B", str(folder), "-DMTLCONV_TESTS=ON"],
        ["--build", str(folder), "--parallel", "--target", "fit_costs"],
    ):
        subprocess.run(["cmake", *arguments], stdout=sys.stderr, check=True)
    return folder / "tests" / "fit_costs"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", help="default: the first GPU")
    add("--files", nargs="+", type=Path, default=SUITES, help="layers, as for `bench --file`")
    add("--batch", nargs="+", type=int, default=[1, 32])
    add("--program", type=Path, help="fit_costs, if it is already built")
    args = parser.parse_args()
    cases = [case for path in args.files for case in read_layers(path).values()]
    lines = itertools.starmap(describe, itertools.product(cases, args.batch, [False, True]))
    command = [args.program or build(), *filter(None, [args.device])]
    return subprocess.run(command, input="\n".join(lines), text=True).returncode


if __name__ == "__main__":
    sys.exit(main())
