"""Without a .metallib, a first call compiles the entry points that it runs, and no others."""

import re

import compiler
import pytest
from standin import BUILD, SHADER_INCLUDES, SHADERS, in_fresh_python

FAMILIES = sorted(SHADERS.glob("*/*.metal"))


def embedded(family):
    return BUILD / "mtlconv" / "metal" / family.name


def entry_points(source):
    return [head["name"] for head in compiler.KERNEL.finditer(compiler.preprocess(source, []))]


def compiled_by(code, folder):
    """The sources that `code` hands to the compiler, in order."""
    in_fresh_python(
        code, MTLCONV_DEVICE="metal", STANDIN_FAIL_METALLIB=1, STANDIN_KEEP_SOURCES=folder
    )
    return sorted(folder.glob("*.metal"), key=lambda path: int(path.stem))


def test_two_depthwise_layers_compile_a_kernel_each(tmp_path):
    code = """
        x, w, b = np.ones((1, 24, 24, 32), np.float32), np.ones((3, 3, 32)), np.zeros(32)
        mtlconv.depthwise(x, w, b, stride=2)
        mtlconv.Depthwise(w, b, padding="same", activation="relu6")(x)
    """
    sources = compiled_by(code, tmp_path)
    assert 1 <= len(sources) <= 2
    for source in sources:
        (name,) = entry_points(source)
        assert name.startswith("depthwise") and name.endswith("_f32")
        assert source.stat().st_size < 44_000


def test_planning_compiles_what_the_call_runs_and_nothing_twice(tmp_path):
    code = """
        x, w = np.ones((1, 8, 6, 6), np.float16), np.ones((8, 1, 3, 3))
        def make():
            return mtlconv.Depthwise(w, layout="NCHW", activation="tanh", dtype="float16")
        assert make().output_shape(x.shape) == (1, 8, 4, 4) and count("compilations") == 0
        make().plan(x.shape)
        assert count("compilations") == count("pipelines") == 3
        assert (make()(x) == 1).all() and count("compilations") == 3
    """
    names = [name for source in compiled_by(code, tmp_path) for name in entry_points(source)]
    assert sorted(name.split("_")[0] for name in names) == ["copy", "depthwise", "smooth"]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda path: path.stem)
def test_every_family_can_leave_out_all_but_one_entry_point(family, tmp_path):
    last, source = entry_points(embedded(family))[-1], tmp_path / "one.metal"
    source.write_text(f"#define ONE_KERNEL\n#define ONLY_{last} ~,\n{embedded(family).read_text()}")
    assert entry_points(source) == [last]


def places_of_tokens(preprocessed):
    """Each line's text without its spaces, by the file and line that a message would name."""
    places = {}
    for text in preprocessed.splitlines():
        if marker := compiler.LINE_MARKER.match(text):
            file, line = marker["file"].rsplit("/")[-1], int(marker["line"])
            continue
        if text.strip():
            places[file, line] = places.get((file, line), "") + "".join(text.split())
        line += 1
    return places


@pytest.mark.parametrize("family", FAMILIES, ids=lambda path: path.stem)
def test_embedded_source_drops_comments_and_indentation_but_keeps_its_places(family):
    assert not re.search(r"//|^ +\w", embedded(family).read_text(), re.M)
    original = places_of_tokens(compiler.preprocess(family, SHADER_INCLUDES))
    assert len(original) > 50
    assert places_of_tokens(compiler.preprocess(embedded(family), [])) == original
