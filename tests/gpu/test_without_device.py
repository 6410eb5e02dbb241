"""What can be shown of GPUs on any machine. XLA's CPU device is an accelerator to the runtime."""

import pytest
from support import ROOT, run_python

pytestmark = pytest.mark.slow
WITH_XLA_DEVICE = {"TF_XLA_FLAGS": "--tf_xla_enable_xla_devices"}


def test_the_first_gpu_options_apply_to_later_contexts_that_have_none():
    run_python("""
        def options(**fields):
            return tfc.protos.ConfigProto(gpu_options=fields)

        with tfc.Context(cpu_devices=2, config=options(allow_growth=True)):
            pass
        assert tfc.current_context().config.gpu_options.allow_growth
        assert tfc.Context(cpu_devices=2).config.gpu_options.allow_growth
        own = options(polling_active_delay_usecs=5)
        assert tfc.Context(config=own).config.gpu_options == own.gpu_options
    """)


def test_the_gpu_options_of_a_lazy_model_apply_to_the_default_context():
    run_python(f"""
        config = tfc.protos.ConfigProto(gpu_options={{"allow_growth": True}})
        tfc.SavedModel("{ROOT}/tests/models/data/export_0_2_0", config=config, lazy=True)
        assert tfc.tensor(1.0).context.config.gpu_options.allow_growth
    """)


def test_an_accelerator_turns_on_soft_placement_and_rules_out_shared_memory():
    code = """
        import pytest

        memory = np.zeros(32, np.float32)
        aligned = memory[-memory.ctypes.data % 64 // 4 :]
        with pytest.raises(ValueError, match="would keep a copy"):
            tfc.tensor(aligned, copy=False)
        with tfc.device("XLA_CPU:0"):
            assert ops.StringUpper(tfc.tensor("a")).item() == b"A"
            assert tfc.tensor([2, 1]).backing_device.endswith("/device:CPU:0")
            assert tfc.tensor(1.0).backing_device.endswith("/device:XLA_CPU:0")
            assert [each.item() for each in tfc.Dataset.from_slices([1, 2]).prefetch()] == [1, 2]
            with tfc.Context(soft_placement=False), pytest.raises(tfc.errors.Error, match="XLA"):
                ops.StringUpper("a")
    """
    run_python(code, env=WITH_XLA_DEVICE)


@pytest.mark.parametrize("has_accelerator", [False, True])
def test_only_the_arithmetic_of_checks_is_pinned_to_the_cpu(has_accelerator):
    code = """
        from tfcffi.transforms.pipeline import optimize_function

        def pool(x):
            return ops.MaxPool(x, [1, 3, 3, 1], [1] * 4, "VALID"), ops.Shape(x, tfc.int64) ** 2

        trace = tfc.function(pool).concrete(tfc.Spec((1, None, None, 1)))

        with tfc.Context(config=tfc.protos.ConfigProto(device_count={"GPU": 0})) as context:
            name, functions = optimize_function(trace.name, trace.function_defs(), context)
        print(*{node.op for node in functions[name].node_def if node.device})
    """
    pinned = set(run_python(code, env=WITH_XLA_DEVICE if has_accelerator else {}).stdout.split())
    if has_accelerator:
        assert {"InvertPermutation", "GreaterEqual", "Prod"} <= pinned
        assert pinned.isdisjoint({"Shape", "MaxPool", "Pow", "Square", "Identity"})
    else:
        assert not pinned
