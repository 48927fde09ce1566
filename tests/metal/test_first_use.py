"""A mistake on a path through a kernel is caught at that path's first use, whatever ran before."""

import shutil
from dataclasses import replace

import pytest
from standin import BUILD, SHADERS, in_fresh_python, run
from test_planted_mistakes import compile_kernels, edit

from mtlconv._cases import Case

SLOTS, GATHER, PATCH = "matrix_32x32x32", "matrix_gather_32x32x32", "matrix_patch_64x32_lean"
STEM, STEMS = "matrix_stem_64x16_lean", "dense/stem_loaders.h"
WINOGRAD, FUSED, SUMS = "winograd4_32x32", "winograd4_fused_6x16_lean", "dense/winograd_sums.h"
RING = "depthwise_ring_single_5x5_2x16"
TILE, COLUMN = "depthwise_single_3x3_2x2", "depthwise_column_single_5x5_1x4"
THIN, GROUPED, TABLE = "thin_split_2x4", "grouped4_3x3_4", "direct_constant_2x1"
DEEP, VOLUME, SIGNAL = "deep_4x32_8_lean", "matrix_volume_64x64x16", "depthwise_signal_run4"
DENSE = Case("conv2d", (1, 6, 8, 8), (8, 3, 3, 8), padding="same", activation="relu")
WIDE = replace(DENSE, x=(1, 6, 8, 16), w=(16, 3, 3, 16))
# Each kernel's family, and a layer that takes none of the paths below.
PLAIN = {
    SLOTS: ("dense/matrix.metal", DENSE),
    GATHER: ("dense/matrix.metal", DENSE),
    PATCH: ("dense/matrix_patch.metal", replace(DENSE, dtype="float16")),
    STEM: ("dense/matrix_stem.metal", replace(DENSE, dtype="float16")),
    WINOGRAD: ("dense/winograd_outputs.metal", WIDE),
    FUSED: ("dense/winograd_fused.metal", WIDE),
    THIN: ("dense/dense_thin.metal", DENSE),
    GROUPED: ("dense/dense_grouped.metal", replace(DENSE, w=(8, 3, 3, 4))),
    TABLE: ("dense/dense_direct.metal", replace(DENSE, w=(4, 3, 3, 8))),
    DEEP: ("dense/dense_deep.metal", replace(DENSE, x=(1, 1, 2, 8), w=(8, 1, 1, 8))),
    VOLUME: ("dense/matrix.metal", Case("conv3d", (1, 3, 4, 4, 8), (8, 2, 3, 3, 8))),
    SIGNAL: (
        "depthwise/depthwise_signal.metal",
        Case("depthwise1d", (1, 8, 3), (3, 5, 1), padding="same", channels_first=True),
    ),
    TILE: (
        "depthwise/depthwise_tile.metal",
        replace(DENSE, op="depthwise", x=(1, 4, 8, 8), w=(8, 3, 3, 1)),
    ),
    COLUMN: (
        "depthwise/depthwise_column.metal",
        replace(DENSE, op="depthwise", x=(1, 3, 8, 8), w=(8, 5, 5, 1)),
    ),
    RING: (
        "depthwise/depthwise_ring.metal",
        replace(DENSE, op="depthwise", x=(1, 2, 8, 8), w=(8, 5, 5, 1)),
    ),
}
GEMM, LOADERS, PATCHES = "dense/gemm.h", "dense/input_loaders.h", "dense/patch_loaders.h"
FOLD, EPILOGUE = "convolution/indexing.h", "convolution/epilogue.h"
UP = {"op": "conv_transpose2d", "stride": (2, 2)}
LARGE = {"x": (3, 40, 40, 8)}  # So that the check has to shrink it.

# fmt: off
MISTAKES = {
    "phases": (SLOTS, UP | LARGE | {"w": (16, 3, 3, 8)}, GEMM, "part.row_phase * gemm", "0 * gemm"),
    "a shorter run of phases":
        (SLOTS, UP | {"stride": (3, 3), "w": (8, 5, 5, 8)}, GEMM, "? CUT_SURPLUS :", "? 0 :"),
    "a phase with fewer taps": (SLOTS, UP, GEMM, "tap_columns[0].value ? 1 : 0", "N ? 0 : 0"),
    "merged phases": (SLOTS, UP | {"w": (8, 2, 2, 8)}, GEMM, "0, down, across", "0, 0, across"),
    "a crop through merged phases":
        (SLOTS, UP | {"w": (8, 4, 4, 8)}, GEMM, "axis.first + phase < 0", "axis.first < 0"),
    "dilated rows": (SLOTS, {"dilation": (2, 1)} | LARGE, LOADERS, " * conv.rows.dilation", ""),
    "dilated columns": (SLOTS, {"dilation": (1, 3)}, LOADERS, " * conv.columns.dilation", ""),
    "a stride": (SLOTS, {"stride": (2, 1)}, GEMM, " * gemm.conv.rows.stride", ""),
    "reflect": (SLOTS, {"padding_mode": "reflect"} | LARGE, FOLD, "- axis.gap", "- 1"),
    "symmetric": (SLOTS, {"padding_mode": "symmetric", "w": (8, 5, 5, 8)}, FOLD, "- axis.gap", ""),
    "wrap": (SLOTS, {"padding_mode": "wrap"}, FOLD, "axis.wraps != 0", "false"),
    "edge": (SLOTS, {"padding_mode": "edge", "w": (8, 5, 5, 8)}, FOLD, "axis.lowest", "-9"),
    "groups": (SLOTS, {"x": (1, 6, 8, 16)}, LOADERS, " + part.group * gemm.conv.group_inputs", ""),
    "a second image": (SLOTS, LARGE, LOADERS, "gemm.conv, front.volume,", "gemm.conv, 0,"),
    "a second block of outputs":
        (SLOTS, {"w": (200, 3, 3, 8)}, "dense/weight_loader.h", "first_column + ", ""),
    "odd outputs":
        (SLOTS, {"w": (7, 3, 3, 8)}, "dense/matrix_epilogue.h", "slot * 4 + index", "slot * 4"),
    "a wide short block": (SLOTS, {"w": (28, 3, 3, 8)} | LARGE, "dense/matrix.metal",
                           "% WN * (BN / WN)", "% WN * (BN / WN - 8)"),
    "a residual": (SLOTS, {"residual": True}, "dense/matrix_epilogue.h", "] += resid", "] = resid"),
    "slopes": (SLOTS, {"activation": "prelu"}, EPILOGUE, "value * slope", "value"),
    "an upper bound": (SLOTS, {"activation": "relu6"}, EPILOGUE, "? high :", "? value :"),
    "a smooth activation": (SLOTS, {"activation": "gelu"}, "convolution/smoothing.h",
                            "value.x = is_gelu", "value.x = !is_gelu"),
    "a hard-swish": (TILE, {"activation": "hardswish"}, "elementwise/swish.h", "+ 3.0f", "+ 2.0f"),
    "a window too long to mask":
        (GATHER, {"dilation": (9, 1)}, LOADERS, "in_rows && in_columns", "false"),
    "gathering through padding":
        (GATHER, {"padding_mode": "reflect"}, LOADERS, "tap.row, conv.rows)", "1, conv.rows)"),
    "realigning": (PATCH, {"x": (1, 6, 8, 11), "w": (8, 3, 3, 11)}, PATCHES, "offset & 1u", "0u"),
    "copying four pixels at once": (PATCH, {"x": (1, 20, 48, 8), "w": (8, 7, 7, 8)}, PATCHES,
                                    "(slots, pixel + i * step,", "(slots, pixel,"),
    "a second strip": (PATCH, {"x": (1, 3, 2000, 8)}, PATCHES, "strip.remainder *", "0 *"),
    "a run's end": (STEM, {"x": (1, 6, 8, 3), "w": (8, 3, 3, 3)}, STEMS, "+ uint(j) < p.run",
                    "+ uint(j) < p.run / 8 * 8"),
    "a second tile": (STEM, {"x": (1, 30, 8, 8)}, "dense/matrix_stem.metal", "b.unit = 0", "{}"),
    "a second chunk": (THIN, {"x": (1, 6, 8, 96), "w": (8, 3, 3, 96)}, "dense/dense_thin.metal",
                       "(first_four + tap.remainder)", "tap.remainder"),
    "a folded patch":
        (THIN, {"padding_mode": "wrap"}, "dense/dense_thin.metal", "i == turn", "i > turn"),
    "a group's folded rows":
        (GROUPED, {"x": (1, 6, 9, 8), "padding_mode": "edge"}, "dense/dense_grouped.metal",
         "source_index(row - conv.rows.pad, conv.rows, conv)", "row - conv.rows.pad"),
    "a short step through a table": (TABLE, {"x": (1, 6, 8, 12), "w": (4, 3, 3, 12)},
                                     "dense/dense_direct.metal", "; start <", "; start + 4 <"),
    "a team's second turn": (DEEP, {"x": (1, 6, 8, 1000), "w": (8, 1, 1, 1000)},
                             "dense/dense_deep.metal", "= start + team", "= team"),
    "a thread's second output": (DEEP, {"x": (3, 1, 1, 1280), "w": (200, 1, 1, 1280)},
                                 "dense/dense_deep.metal", "(shared, i * A", "(shared, 0 * A"),
    "a multiplier": (TILE, {"w": (16, 3, 3, 1)}, "depthwise/channels.h",
                     "divide(output, conv.group_outputs).quotient", "block % conv.x_pitch"),
    "interleaved tiles": (TILE, {"dilation": (2, 2)} | LARGE, "depthwise/depthwise_tile.metal",
                          " + interleaved.remainder", ""),
    "an interior": (TILE, {"x": (1, 40, 40, 8)}, "depthwise/depthwise_tile.metal",
                    "patch.top, patch.left))", "patch.top, 0))"),
    "a dilated interior": (TILE, {"x": (1, 28, 28, 8), "dilation": (6, 6)},
                           "depthwise/depthwise_tile.metal", "patch.top, patch.left))", "0, 0))"),
    "a whole tile's bias": (SLOTS, {"activation": None}, "apple/tile.h",
                            "j * 8 >= columns", "true"),
    "a short tile": (TILE, {"x": (1, 60, 81, 8)}, "depthwise/channels.h",
                     "if (i < count)", "if (count > 1)"),
    "sub-grids": (WINOGRAD, {"dilation": (2, 3)}, SUMS, "i * conv.rows.dilation", "i"),
    "direct sums in a second group": (WINOGRAD, {"x": (1, 6, 8, 32), "w": (32, 3, 3, 16)},
                                      SUMS, "taps, channel)", "taps, own.channel)"),
    "a strip in a second image": (COLUMN, {"x": (3, 3, 8, 8)}, "depthwise/depthwise_column.metal",
                                  "conv, start.quotient,", "conv, 0,"),
    "a ring that wraps round": (RING, {"x": (1, 400, 8, 8)}, "depthwise/depthwise_ring.metal",
                                "HEIGHT - 1 ? 0 :", "HEIGHT - 1 ? 1 :"),
    "dilated planes": (VOLUME, {"dilation": (2, 1, 1)}, LOADERS, " * conv.planes.dilation", ""),
    "phases of planes": (VOLUME, {"op": "conv_transpose3d", "stride": (2, 1, 1)}, GEMM,
                         " + uint(part.plane_phase)", ""),
    "a ragged signal": (SIGNAL, {"x": (2, 3001, 3)}, "depthwise/depthwise_signal.metal",
                        "at < start + 4", "at < start + 3"),
    "a second turn of inputs": (FUSED, {"x": (1, 6, 8, 200), "w": (16, 3, 3, 200)},
                                "dense/winograd_fused.metal", "first + input.", "input."),
}
# fmt: on


@pytest.mark.parametrize(
    ("kernel", "changes", "file", "old", "new"), MISTAKES.values(), ids=MISTAKES
)
def test_a_mistake_on_a_path_drops_the_kernel_there(tmp_path, kernel, changes, file, old, new):
    family, plain = PLAIN[kernel]
    shaders = shutil.copytree(SHADERS, tmp_path / "shaders")
    edit(shaders / file, old, new)
    script = f"""
        from mtlconv._cases import Case, Trial
        from support import assert_right

        plain = Trial({plain})
        assert_right(plain, plain.run("metal", {kernel!r}))
        with pytest.raises(mtlconv.DeviceError, match="{kernel} .*disagrees"):
            Trial({replace(plain, **changes)}).run("metal", {kernel!r})
        assert_right(plain, plain.run("metal", {kernel!r}))
    """
    entries = "winograd4_outputs" if kernel == WINOGRAD else f"{kernel}_f"
    in_fresh_python(script, STANDIN_REPLACEMENT=compile_kernels(shaders / family, entries))


CHAIN, BLOCK = "elementwise/elementwise.metal", "block/block_matrix.metal"
# The test of each of these ops starts with first uses: a plain one, and then one on each path.
# fmt: off
OTHER_OPS = {
    "a periodic operand": ("elementwise", CHAIN, "? offset + 1 : 0u", "? offset : 0u"),
    "a second axis": ("elementwise", CHAIN, "term_count; ++k", "term_count; k += 2"),
    "a repeated operand": ("elementwise", CHAIN, "b[i] = read(x, offsets[i / 4])", "b[i] = 1"),
    "a function": ("elementwise", "elementwise/functions.h", ": far, value)", ": far, 1.0f)"),
    "a window's middle": ("pooling", "pooling/pooling.metal", "size > 4 ?", "false ?"),
    "a long window": ("pooling", "pooling/pooling.metal", "1; done += 4", "1; done += 8"),
    "a later pair": ("resize", "resize/resize.metal", "a = values[r]", "a = values[0]"),
    "a second tile": ("block", BLOCK, "at.column * BLOCK_WIDTH", "at.column"),
    "a padded residual": ("block", BLOCK, "column.channel - p.residual_first", "column.channel"),
    "a split mean": ("block", "block/squeeze_excite.metal", "split.remainder * p", "0 * p"),
    "an odd line": ("resize", "resize/resize.metal", "offset + further", "offset"),
}
# fmt: on


@pytest.mark.parametrize(("op", "file", "old", "new"), OTHER_OPS.values(), ids=OTHER_OPS)
def test_a_mistake_on_a_path_of_another_op_is_caught(tmp_path, op, file, old, new):
    shaders = shutil.copytree(SHADERS, tmp_path / "shaders")
    edit(shaders / file, old, new)
    family = file if op == "block" else f"{op}/{op}.metal"
    only = "average" if op == "pooling" else "block_matrix_3x3_64" * (file == BLOCK)
    kernels = compile_kernels(shaders / family, only)
    assert "disagrees" in run(BUILD / f"test_{op}", STANDIN_REPLACEMENT=kernels).stdout


@pytest.mark.parametrize(
    ("old", "new"), [("turned + capacity", "0"), ("at.frame += p.first_stored", "at.channel = 0")]
)
def test_a_stream_whose_step_is_wrong_takes_two_launches(tmp_path, old, new):
    shader = shutil.copytree(SHADERS, tmp_path / "shaders") / "stream/stream.metal"
    edit(shader, old, new)
    script = """
        stream = mtlconv.Depthwise1d(np.ones((4, 2)), padding="causal", device="metal").stream()
        with pytest.warns(RuntimeWarning, match="stream_outputs .*disagrees"):
            sums = [stream([[1, 2]])[0, 1] for _ in range(9)]
        assert sums == [2, 4, 6, *[8] * 6]
    """
    in_fresh_python(script, STANDIN_REPLACEMENT=compile_kernels(shader, "stream_outputs"))


def test_a_tanh_that_overflows_is_caught(tmp_path):
    finish = shutil.copytree(SHADERS, tmp_path / "shaders") / "convolution/finish.metal"
    hasty = "(precise::exp(2 * value) - 1) / (precise::exp(2 * value) + 1)"
    edit(finish.parents[1] / "elementwise/functions.h", "hyperbolic_tangent(value)", hasty)
    script = """
        layer = mtlconv.Depthwise(np.ones((3, 3, 8)), activation="tanh", kernel="depthwise_general")
        with pytest.raises(mtlconv.DeviceError, match="disagrees"):
            layer.plan((1, 9, 9, 8))
    """
    in_fresh_python(script, STANDIN_REPLACEMENT=compile_kernels(finish, "smooth"))


def test_a_mistake_in_the_product_drops_winograd_where_it_has_whole_blocks(tmp_path):
    shader = shutil.copytree(SHADERS, tmp_path / "shaders") / "matmul/matrix_product.metal"
    edit(shader, "first + (top + row) *", "first + top *")
    script = f"""
        layer = mtlconv.Conv2d(np.ones((16, 3, 3, 16)), kernel={WINOGRAD!r})
        layer.plan((1, 9, 9, 16))
        with pytest.raises(mtlconv.DeviceError, match="disagrees"):
            layer.plan((1, 99, 99, 16))
    """
    in_fresh_python(script, STANDIN_REPLACEMENT=compile_kernels(shader, "matrix_product_32x32_f32"))


def test_a_write_past_the_end_is_caught(tmp_path):
    shader = shutil.copytree(SHADERS, tmp_path / "shaders") / "depthwise/depthwise_general.metal"
    stray = "write(y, output_offset(conv, conv.batch, 0, 0), 0.0f)"
    edit(shader, "batch) return;", f"batch) return {stray};")
    script = """
        with pytest.raises(mtlconv.DeviceError, match="disagrees"):
            mtlconv.Depthwise(np.ones((3, 3, 8)), kernel="depthwise_general").plan((1, 9, 9, 8))
    """
    in_fresh_python(script, STANDIN_REPLACEMENT=compile_kernels(shader))


def test_layers_that_take_the_same_paths_share_one_check():
    in_fresh_python("""
        def dispatches_to_plan(size, **options):
            layer = mtlconv.Depthwise(np.ones((3, 3, 8)), kernel="depthwise_general", **options)
            before = count("dispatches")
            layer.plan((1, size, size, 8))
            return count("dispatches") - before

        assert dispatches_to_plan(20) == 2  # With and without a residual.
        assert dispatches_to_plan(22) == 0
        assert dispatches_to_plan(20, dilation=2) == 2
    """)


def test_tuning_neither_keeps_nor_trips_over_a_faulty_kernel():
    script = """
        x, w = np.ones((1, 8, 8, 4), np.float32), np.ones((3, 3, 4), np.float32)
        layer = mtlconv.Depthwise(w)
        layer.plan(x.shape)
        first = layer.kernels(x.shape)[0]
        assert not first.startswith("depthwise_general")
        with pytest.warns(RuntimeWarning, match="depthwise_general.* is dropped"):
            assert not layer.tune(x.shape).kernel.startswith("depthwise_general")
        mtlconv.synchronize()
        assert (layer(x) == 9).all()
    """
    in_fresh_python(script, STANDIN_FAIL_KERNEL="depthwise_general")


def test_a_mistake_in_an_unaligned_transposition_leaves_the_general_copy(tmp_path):
    shader = shutil.copytree(SHADERS, tmp_path / "shaders") / "copy/transpose.metal"
    edit(shader, "offset + i * row.step", "offset")
    script = """
        layer = mtlconv.Depthwise([[1]], layout="NCHW")
        x = np.arange(32 * 9 * 8, dtype=np.float32).reshape(1, 32, 9, 8)
        assert (layer(x) == x).all()
        with pytest.warns(RuntimeWarning, match="transpose_f32_f32.* is dropped"):
            assert (layer(x[..., :7]) == x[..., :7]).all()
    """
    in_fresh_python(script, STANDIN_REPLACEMENT=compile_kernels(shader, "transpose_f32_f32"))


MEMBER, NORMALIZE = "reduce/member.h", "normalize/normalize.metal"
PRODUCT = "matmul/matrix_product.metal"
MEAN = "reduce/reduce.metal", "reduce_single_f16"
TILES = PRODUCT, "matrix_product_32x32_f32"
# The test of each of these ops starts with first uses by these names, after a plain one.
# fmt: off
NAMED_PATHS = {
    "a large team": (*MEAN, MEMBER, "slot + i * kept * apart", "slot + kept"),
    "a second turn": (*MEAN, MEMBER, "divide(number,", "divide(0,"),
    "a split mean": (*MEAN, "reduce/reduce.metal", "own.split * p.teams.turns", "0"),
    "a second strip": (*MEAN, MEMBER, "box.remainder * t.across.value + ", ""),
    "many short rows": (NORMALIZE, "softmax_short_f16", NORMALIZE, "at.group * 4 + ", ""),
    "a split softmax":
        (NORMALIZE, "softmax_long_along_f16", "normalize/moments.h", "++part", "part += 2"),
    "a shift": (NORMALIZE, "standardize_single_f16", NORMALIZE, "+= given[i]", "-= given[i]"),
    "a second block": (*TILES, PRODUCT, "top = down.remainder * BM", "top = 0"),
    "an odd depth": (*TILES, PRODUCT, "down * columns + left", "down * columns"),
}
# fmt: on


@pytest.mark.parametrize("path", NAMED_PATHS)
def test_a_mistake_on_a_named_path_is_caught_there(tmp_path, path):
    family, kernel, file, old, new = NAMED_PATHS[path]
    shaders = shutil.copytree(SHADERS, tmp_path / "shaders")
    edit(shaders / file, old, new)
    program = BUILD / f"test_{(shaders / family).parent.name}"
    output = run(program, STANDIN_REPLACEMENT=compile_kernels(shaders / family, kernel)).stdout
    assert f"FAILED: {path}: " in output
    assert "disagrees" in output
