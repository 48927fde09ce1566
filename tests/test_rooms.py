"""The order of the source's folders: each includes only itself and those that it stands on."""

import re

import pytest

from support import ROOT

RUNTIME = {"base", "ops", "runtime"}
DRIVERS = {"metal", "cuda", "opencl"}
STANDS_ON = {
    "base": set(),
    "ops": {"base"},
    "runtime": {"base", "ops"},
    "graph": RUNTIME,
    "cpu": RUNTIME,
    "gpu": RUNTIME,
    **{driver: RUNTIME | {"gpu"} for driver in DRIVERS},
    "api": RUNTIME | DRIVERS | {"graph", "cpu", "gpu"},
    "include": set(),
    "slang": set(),
}
# The public headers that hold no class of api/.
PLAIN_HEADERS = {"mtlconv/types.h", "mtlconv/attributes.h", "mtlconv/settings.h"}
INCLUDE = re.compile(r'^\s*#\s*(?:include|import)\s*["<]([^">]+)', re.MULTILINE)


def trespasses(room, text):
    """The includes in `text` that a file of cpp/ROOM may not have."""
    for name in INCLUDE.findall(text):
        folder = name.split("/")[0]
        if folder == "mtlconv":
            allowed = name in PLAIN_HEADERS or room in ("api", "include")
        elif folder == "..":
            allowed = "/shaders/" in name
        elif room in DRIVERS and re.match(r"ops/|gpu/\w+/", name):
            allowed = False  # A driver knows no op.
        else:
            allowed = folder not in STANDS_ON or folder in {room, *STANDS_ON[room]}
        if not allowed:
            yield name


def sources(folder):
    return [path for path in sorted(folder.rglob("*")) if path.is_file()]


@pytest.mark.parametrize("room", sorted(path.name for path in (ROOT / "cpp").iterdir()))
def test_a_room_includes_only_those_before_it(room):
    assert room in STANDS_ON
    for path in sources(ROOT / "cpp" / room):
        assert not list(trespasses(room, path.read_text())), path


def test_the_bindings_use_only_the_public_interface():
    for path in sources(ROOT / "python" / "bindings"):
        assert not list(trespasses("include", path.read_text())), path


@pytest.mark.parametrize(
    ("room", "line"),
    [
        ("ops", '#include "runtime/backend.h"'),
        ("runtime", '#include "cpu/backend.h"'),
        ("runtime", "#include <mtlconv/tensor.h>"),
        ("gpu", '#include "cpu/isa.h"'),
        ("gpu", '#  include "../api/routes.h"'),
        ("cuda", '#include "opencl/api.h"'),
        ("metal", '#import "gpu/dense/lowering.h"'),
    ],
)
def test_a_trespass_is_caught(room, line):
    assert len(list(trespasses(room, f"#include <vector>\n{line}\n"))) == 1


def test_each_shader_has_its_host_half_in_the_folder_of_the_same_name():
    shaders = [path.relative_to(ROOT / "shaders") for path in ROOT.glob("shaders/*/*.metal")]
    assert len({path.stem for path in shaders}) == len(shaders) > 0, "a family's name is its stem"
    for path in shaders:
        host = "".join(each.read_text() for each in sources(ROOT / "cpp" / "gpu" / path.parent))
        assert f'#include "shaders/{path.with_suffix(".h")}"' in host
