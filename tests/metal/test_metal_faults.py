"""Whatever fails on the GPU's side raises or is worked around, and never turns into numbers."""

import functools
import os
import re
import sys
import textwrap

import pytest
from standin import in_fresh_python, run

SETUP = """
from contextlib import contextmanager

x, w = np.ones((1, 8, 8, 8), np.float32), np.ones((8, 3, 3, 8), np.float32)
layer = mtlconv.Conv2d(w, padding=1, padding_mode="edge")

@contextmanager
def failing(what, value="1"):
    os.environ["STANDIN_" + what] = value
    yield
    del os.environ["STANDIN_" + what]

def works():
    return (layer(x) == 72).all()
"""


@functools.cache
def first_choice():
    return in_fresh_python(SETUP + "print(layer.plan(x.shape).kernel)").strip()


def scenario(code, **environment):
    in_fresh_python(SETUP + textwrap.dedent(code), MTLCONV_DEVICE="metal", **environment)


def test_a_failed_allocation_raises_and_leaks_nothing():
    scenario(
        """
        assert works()
        before = count("live_objects")
        calls = [
            lambda: layer(x),
            lambda: mtlconv.to_device(x),
            lambda: mtlconv.conv_transpose2d(x, w, stride=2, activation="gelu"),
        ]
        for smallest in "1", "2048":
            for call in calls:
                with failing("FAIL_ALLOCATION", smallest), pytest.raises(MemoryError):
                    call()
        settled = count("live_objects")
        for call in calls * 20:
            with failing("FAIL_ALLOCATION", "2048"), pytest.raises(MemoryError):
                call()
        assert count("live_objects") == settled and count("open_pools") == 0
        assert works() and calls[2]().max() == 32
        """,
        MTLCONV_POOL_MB=0,
    )


def test_a_result_over_the_largest_buffer_raises():
    scenario(
        """
        with pytest.raises(MemoryError):
            mtlconv.conv_transpose2d(x, w, stride=100)
        assert works()
        """,
        STANDIN_MAX_BUFFER=1 << 20,
    )


def test_a_failed_command_buffer_raises_at_every_read_that_depends_on_it():
    scenario("""
        good = layer(mtlconv.to_device(x))
        mtlconv.to_slices(good).numpy()
        with failing("FAIL_COMMANDS"):
            bad = layer(good)
            with pytest.raises(mtlconv.DeviceError, match="GPU Timeout"):
                mtlconv.synchronize()
        mtlconv.synchronize()
        reads = [
            bad.numpy,
            lambda: np.asarray(bad),
            bad.__dlpack__,
            lambda: layer(layer(bad)).numpy(),
            lambda: layer(good, residual=bad).numpy(),
            lambda: mtlconv.to_slices(bad).numpy(),
            lambda: mtlconv.to_device(bad, device="cpu"),
        ]
        for read in reads * 2:
            with pytest.raises(mtlconv.DeviceError, match="GPU Timeout"):
                read()
        assert (good.numpy() == 72).all() and works()
        assert (layer(good, out=bad).numpy() == 72**2).all()
    """)


def test_work_behind_a_failure_raises_too_and_later_work_gets_a_new_queue():
    scenario("""
        good = layer(mtlconv.to_device(x))
        mtlconv.synchronize()
        commits = count("commits")
        with failing("FAIL_COMMANDS"):
            while count("commits") == commits:
                layer(good)
        behind = layer(good)
        with pytest.raises(mtlconv.DeviceError, match="Ignored"):
            behind.numpy()
        assert works()
    """)


def test_failed_command_buffers_leak_nothing():
    scenario("""
        def fail():
            with failing("FAIL_COMMANDS"), pytest.raises(mtlconv.DeviceError):
                layer(x)
            assert works()
            return count("live_objects")

        assert works()
        assert max(fail() for _ in range(3)) >= max(fail() for _ in range(50))
        assert count("open_pools") == 0
    """)


def test_a_passing_failure_at_first_use_costs_no_kernel():
    scenario(f"""
        for call in lambda: layer(x), lambda: mtlconv.to_slices(x):
            with failing("FAIL_COMMANDS"), pytest.raises(mtlconv.DeviceError, match="GPU Timeout"):
                call()
        assert works() and layer.plan(x.shape).kernel == {first_choice()!r}
        assert (mtlconv.to_slices(x) == 1).all()
    """)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("WRONG_KERNEL", "disagrees"),
        ("FAIL_PIPELINE", "internal error"),
        ("FAIL_KERNEL", "GPU"),
        ("SWOLLEN_KERNEL", "threadgroup memory"),
    ],
)
def test_a_faulty_kernel_is_dropped_with_one_warning_and_raises_if_forced(fault, reason):
    name = first_choice()
    scenario(
        f"""
        with pytest.warns(RuntimeWarning, match="{name} .*{reason}") as caught:
            assert works()
        assert len(caught) == 1 and layer.plan(x.shape).kernel != "{name}"
        assert (mtlconv.conv2d(x, w, padding=1, padding_mode="edge") == 72).all()
        with pytest.raises(mtlconv.DeviceError, match="{name} .*{reason}"):
            mtlconv.Conv2d(w, padding=1, kernel="{name}")(x)
        assert count("open_pools") == 0
        """,
        **{f"STANDIN_{fault}": f"{name}_f32"},
    )


@pytest.mark.parametrize("fault", ["WRONG_KERNEL", "FAIL_PIPELINE"])
def test_a_faulty_conversion_raises(fault):
    scenario(
        """
        with pytest.raises(mtlconv.DeviceError, match="convert_f32_f16"):
            mtlconv.to_slices(x, "float16")
        assert works()
        """,
        **{f"STANDIN_{fault}": "convert_f32_f16"},
    )


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"STANDIN_GPU": "none"}, "no Metal device"),
        ({"STANDIN_FAIL_ALLOCATION": 1}, "memory"),
        ({"STANDIN_FAIL_COMMANDS": 1}, "GPU Timeout"),
        ({"STANDIN_FAIL_PIPELINE": "_f"}, "internal error"),
        ({"STANDIN_WRONG_KERNEL": "_f"}, "disagrees"),
        ({"STANDIN_FAIL_METALLIB": 1, "STANDIN_REJECT": "kernel"}, "only Apple's compiler"),
    ],
    ids=[
        "no GPU",
        "no memory",
        "nothing runs",
        "no pipeline",
        "wrong numbers",
        "no shader compiles",
    ],
)
def test_unusable_metal_gives_way_to_the_cpu_unless_it_was_named(fault, reason):
    in_fresh_python(
        f"""
        with pytest.warns(RuntimeWarning) as caught:
            assert mtlconv.depthwise([[2]], [[3]]) == 6
        assert "the CPU " in str(caught[-1].message) and {reason!r} in str(caught[-1].message)
        with pytest.raises(mtlconv.DeviceError, match={reason!r}):
            mtlconv.depthwise([[2]], [[3]], device="metal")
        os.environ["MTLCONV_DEVICE"] = "metal"
        with pytest.raises(mtlconv.DeviceError, match={reason!r}):
            mtlconv.depthwise([[2]], [[3]])
        """,
        **fault,
    )


def test_a_forked_child_leaves_metal_alone_even_if_its_parent_did():
    in_fresh_python("""
        if os.fork() == 0:
            with pytest.raises(mtlconv.DeviceError, match="fork.*spawn"):
                mtlconv.depthwise([[2]], [[3]], device="metal")
            with pytest.warns(RuntimeWarning, match="the CPU will run.*spawn"):
                assert mtlconv.depthwise([[2]], [[3]]) == 6
            assert mtlconv.devices() == ["cpu"] and mtlconv.to_device([[1]]).device == "cpu"
            os.environ["MTLCONV_DEVICE"] = "metal"
            with pytest.raises(mtlconv.DeviceError, match="fork.*spawn"):
                mtlconv.depthwise([[2]], [[3]])
        else:
            assert os.wait()[1] == 0
            assert mtlconv.depthwise([[2]], [[3]], device="metal") == 6
    """)


@pytest.mark.parametrize(
    "fault",
    [
        {"STANDIN_GPU": "96-threads"},
        {"STANDIN_FAIL_PIPELINE": "squeeze"},
        {"STANDIN_FAIL_PIPELINE": "block_matrix"},
        {"STANDIN_WRONG_KERNEL": "matrix"},
    ],
    ids=["few threads", "no squeeze", "no blocks", "wrong tiles"],
)
def test_a_model_does_without_a_fused_kernel_that_fails(fault):
    script = """
        import warnings
        import test_device_passes as passes

        warnings.simplefilter("ignore")
        shape = 1, 16, 16, 16
        for network in passes.squeeze_and_excite, passes.inverted_residual, passes.shuffle_stage:
            model, _ = passes.run(network, shape, "metal")
            assert all(row[4] for row in model._compare([np.ones(shape)]))
    """
    in_fresh_python(script, **fault)


def test_check_names_each_faulty_kernel_and_the_reason():
    wrong, unbuilt = "transposed_general", "depthwise_general"
    result = run(
        *(sys.executable, "-m", "mtlconv", "check", "--device=metal"),
        LD_PRELOAD=os.environ["LD_PRELOAD"],
        STANDIN_WRONG_KERNEL=f"{wrong}_f16",
        STANDIN_FAIL_PIPELINE=f"{unbuilt}_f32",
    )
    assert result.returncode == 1
    assert result.stdout.count("  FAILED ") == 2, result.stdout
    assert re.search(f"FAILED {wrong}: .*disagrees", result.stdout)
    assert re.search(f"FAILED {unbuilt}: .*internal error", result.stdout)
    assert "shaders: metallib" in result.stdout


def test_check_names_the_first_layer_of_a_model_that_differs(tmp_path):
    """The kernel goes wrong only after its first-use check."""
    output = in_fresh_python(f"""
        import sys, sample_model
        from mtlconv.__main__ import main
        sys.argv[1:] = "check", {str(tmp_path / "model")!r}
        sample_model.traced().save(sys.argv[2], *sample_model.SHAPES)
        for status in 0, 1:
            with pytest.raises(SystemExit) as caught:
                main()
            assert caught.value.code == status
            os.environ["STANDIN_WRONG_KERNEL"] = "pool"
    """)
    assert "metal: FAILED: 'max_pool" in output and "differs from the CPU" in output
