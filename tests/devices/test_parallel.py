import threading

import numpy as np
import pytest
from support import assert_same, run_python

import tfcffi as tfc
from tfcffi import errors, ops
from tfcffi.capi import lib
from tfcffi.core.status import checked

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def both(either_context):
    return tfc.ParallelDevice(["CPU:0", "CPU:1"])


def values(device, tensor):
    return [each.tolist() for each in device.unpack(tensor)]


def collective(x, merge="Add", instance=1):
    return ops.CollectiveReduceV2(x, 2, 1, instance, [], merge_op=merge, final_op="Id")


@pytest.mark.parametrize("second", ["CPU:1", "CPU:0"])
def test_each_component_has_its_own_variable(either_context, second):
    both = tfc.ParallelDevice(["CPU:0", second])
    with both:
        variable = tfc.Variable(20.0)
    variable.assign_add(both.pack([3.0, -2.0]))
    assert values(both, variable) == [23, 18]
    assert tuple(each.backing_device for each in both.unpack(variable)) == both.components


def test_copies_on_and_off_are_refused_unless_there_is_one_value(both):
    with pytest.raises(errors.UnimplementedError, match="broadcast"):
        tfc.tensor(1.0).to(both)
    with pytest.raises(errors.UnimplementedError, match="unpack"):
        both.pack([1.0, 2.0]).numpy()
    assert (tfc.ParallelDevice(["CPU:1"]).pack([4.0]) * 2).item() == 8


def test_shapes_may_differ(both):
    ragged, mixed = both.pack([[1.0, 2.0], [1.0, 2.0, 3.0]]), both.pack([1.0, [1.0, 2.0]])
    assert (ragged.shape, mixed.shape) == ((None,), None)
    assert checked(lib.TFE_TensorHandleNumDims, ragged.pointer) == 1
    assert values(both, ragged.sum()) == [3, 6]
    assert (ops.Size(mixed).shape, values(both, ops.Size(mixed))) == ((), [1, 2])
    assert both.gather(ragged).tolist() == [1, 2, 1, 2, 3]
    with pytest.raises(errors.InvalidArgumentError, match="shapes"):
        both.all_reduce(both.pack([[1.0], [1.0, 2.0]]))


def test_nesting():
    with tfc.Context(cpu_devices=3):
        inner = tfc.ParallelDevice(["CPU:0", "CPU:1"])
        outer = tfc.ParallelDevice([inner, "CPU:2"])
        with outer:
            product = outer.pack([inner.pack([1.0, 2.0]), 3.0]) * tfc.tensor(3.0)
        nested, last = outer.unpack(product)
        assert (values(inner, nested), last.item()) == ([3, 6], 9)


def test_bad_packing(both):
    packed = both.pack([1.0, 2.0])
    for action in (
        lambda: both.pack([1.0]),
        lambda: both.pack([packed, packed]),
        lambda: both.unpack(tfc.tensor(1.0)),
        lambda: both.all_reduce(packed, "median"),
        lambda: tfc.ParallelDevice([]),
        lambda: tfc.ParallelDevice(["CPU:7"]),
    ):
        with pytest.raises(errors.InvalidArgumentError):
            action()
    with pytest.raises(TypeError, match="dtypes"):
        both.pack([tfc.tensor(1), tfc.tensor(1.0)])


def test_ordinary_inputs_go_to_every_component(both):
    assert values(both, both.pack([1.0, 2.0]) * tfc.tensor(3.0) + 1) == [4, 7]
    with both:
        first, second = values(both, ops.RandomUniform([4], tfc.float32))
    assert first != second


def test_an_ordinary_variable_is_updated_once_or_not_at_all(both):
    variable = tfc.Variable(1.0)
    with both:
        variable.assign_add(1.0)
        assert values(both, both.pack([1.0, 2.0]) * variable) == [2, 4]
        with pytest.raises(errors.InvalidArgumentError, match="ordinary variable"):
            variable.assign(both.pack([1.0, 2.0]))
    assert variable.item() == 2


def directly(update):
    update()


def in_a_call(update):
    tfc.function(update)()


def in_a_branch(update):
    tfc.cond(ops.RandomUniform([], tfc.float32) < 2, update, lambda: None)


def in_a_loop(update):
    tfc.while_loop(lambda i: i < 1, lambda i: update() or i + 1, 0)


@pytest.mark.parametrize("nested", [directly, in_a_call, in_a_branch, in_a_loop])
def test_a_function_updates_an_ordinary_variable_once_or_not_at_all(both, nested):
    ordinary = tfc.Variable(1.0)
    with both:
        mirrored = tfc.Variable(both.pack([10.0, 20.0]))

    def adding(variable, value):
        def update():
            variable.assign_add(value)

        return tfc.function(lambda: nested(update))

    with both:
        adding(ordinary, 1.0)()
        with pytest.raises(errors.InvalidArgumentError, match="ordinary variable"):
            adding(ordinary, mirrored)()
        adding(mirrored, ordinary)()
    assert (ordinary.item(), values(both, mirrored)) == (2, [12, 22])


def test_a_traced_all_reduce_never_waits_for_components_that_were_not_started(both):
    total = tfc.function(lambda x: both.all_reduce(x))
    assert values(both, total(tfc.tensor(3.0))) == [6, 6]
    with tfc.device("CPU:0"), pytest.raises(errors.UnimplementedError, match="each component"):
        total(tfc.tensor(3.0))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("reduction", ["sum", "mean", "prod", "min", "max"])
def test_all_reduce(both, reduction, traced):
    parts = np.float32([[7, -1], [9, 4]])

    def reduce(x):
        return both.all_reduce(x, reduction)

    result = (tfc.function(reduce) if traced else reduce)(both.pack(parts))
    assert values(both, result) == [getattr(np, reduction)(parts, 0).tolist()] * 2
    assert tuple(each.device for each in both.unpack(result)) == both.components


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("parts", [np.uint8([200, 201]), np.float16([6e4, 6e4]), np.bool_([1, 0])])
def test_a_mean_does_not_overflow(both, parts, traced):
    def mean(x):
        return both.all_reduce(x, "mean")

    result = (tfc.function(mean) if traced else mean)(both.pack(parts))
    assert_same(both.unpack(result)[1], parts.mean())


def test_the_rows_of_a_tensor_pack_inside_the_block(both):
    rows = tfc.tensor([[1.0], [2.0]])
    with both:
        assert values(both, both.pack(rows)) == [[1], [2]]


def test_broadcast_and_gather(both):
    assert values(both, both.broadcast(["a"])) == [[b"a"], [b"a"]]
    assert both.gather(both.pack([5, 6])).tolist() == [5, 6]
    assert both.gather(both.pack([[[1]], [[2]]]), axis=1).tolist() == [[1, 2]]


def test_collective_ops_meet(both):
    for _ in range(3):
        assert values(both, collective(both.pack([1.0, 2.0]))) == [3, 3]
    product = tfc.function(lambda x: collective(x, "Mul", instance=2))
    with both:
        assert values(both, product(both.pack([7.0, 9.0]))) == [63, 63]


def test_a_function_updates_each_components_variable(both):
    with both:
        total = tfc.Variable(both.pack([1.0, 2.0]))
        add = tfc.function(lambda x: total.assign_add(x * 2).read())
        assert values(both, add(both.pack([10.0, 20.0]))) == [21, 42]


def test_the_summary_names_each_component(both):
    assert '{"CPU:0": 3, "CPU:1": 4}' in repr(both.pack([3, 4]))


def test_components_run_at_the_same_time(context):
    meeting = threading.Barrier(2, timeout=10)

    class Meeting(tfc.CustomDevice):
        def execute(self, op, inputs):
            meeting.wait()
            threading.Event().wait(0.001)
            return self.forward(op, inputs)

    both = tfc.ParallelDevice([context.register_device(Meeting()) for _ in range(2)])
    x = both.pack([1.0, 2.0])
    for _ in range(3):
        assert values(both, -x) == [-1, -2]


def test_small_and_large_inputs_give_each_component_its_own_result(both):
    for size in (2, 2**16):  # The first runs on one component after another, the second at once.
        x = both.pack([tfc.tensor([1.0] * size), tfc.tensor([3.0] * size)])
        parts = both.unpack(x * x)
        assert [(part.device, part.sum().item()) for part in parts] == [
            (both.components[0], size),
            (both.components[1], 9 * size),
        ]


@pytest.mark.slow
def test_kernels_run_at_the_same_time_and_in_order_with_queued_ops():
    run_python("""
        import threading
        meeting = threading.Barrier(2, timeout=20)

        @tfc.define_op("Meet", inputs=["x: float"], outputs=["y: float"])
        def meet(x):
            meeting.wait()
            return x

        with tfc.Context(cpu_devices=2, asynchronous=True):
            both = tfc.ParallelDevice(["CPU:0", "CPU:1"])
            with both:
                variable = tfc.Variable(1.0)
            variable.assign_add(ops.RandomUniform([1_000_000], tfc.float32).sum() * 0 + 1)
            assert both.gather(meet(both.pack([1.0, 2.0]) * variable)).tolist() == [2, 4]
    """)


def test_an_op_works_after_a_failed_one(both):
    with both:
        with pytest.raises(errors.Error, match=r"uninitialized|not exist"):
            ops.ReadVariableOp(ops.VarHandleOp(tfc.float32, (), shared_name="v"), tfc.float32)
        assert values(both, both.pack([1, 2]) + 1) == [2, 3]


@pytest.mark.parametrize("flags", [[True, False], [False, True]])
@pytest.mark.parametrize("warm", [True, False])
def test_a_failure_cancels_the_other_components(both, flags, warm):
    @tfc.function
    def step(flag, x):
        ops.Assert(flag, ["bad flag"])
        return both.all_reduce(x)

    x = both.pack([1.0, 2.0])
    if warm:
        assert values(both, step(both.pack([True, True]), x)) == [3, 3]
    with pytest.raises(errors.InvalidArgumentError, match="bad flag"):
        step(both.pack(flags), x)
    assert values(both, both.all_reduce(x)) == [3, 3]


@pytest.mark.parametrize("inside", [False, True])
def test_gradients_cross_packing_and_reduction(both, inside):
    a, b, c = tfc.tensor([1.0, 2.0]), tfc.tensor([3.0, 4.0]), tfc.tensor(5.0)
    with tfc.device(both if inside else None):
        with tfc.GradientTape() as tape:
            tape.watch([a, b, c])
            x = both.pack([a, b])
            total = both.all_reduce((x * x).sum() * both.broadcast(c))
        by_x, by_a, by_c = tape.gradient(total, [x, a, c])
    assert values(both, by_x) == [[20, 40], [60, 80]]
    assert_same(by_a, np.float32([20, 40]))
    assert (values(both, by_c) if inside else [by_c.item()] * 2) == [60, 60]


def test_gradients_of_ragged_values_and_traced_reductions(both):
    x = both.pack([[1.0], [2.0, 3.0]])
    mean = tfc.function(lambda value: both.all_reduce(value, "mean"))
    with tfc.GradientTape() as tape:
        tape.watch(x)
        total = mean((x * x).sum())
    assert values(both, total) == [7, 7]
    assert values(both, tape.gradient(total, x)) == [[2], [4, 6]]


@pytest.mark.slow
def test_ctrl_c_ends_a_wait_on_every_component():
    run_python(
        """
        import os, signal, threading
        with tfc.Context(cpu_devices=2), tfc.ParallelDevice(["CPU:0", "CPU:1"]) as both:
            queue = ops.FIFOQueueV2([tfc.float32])
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                ops.QueueDequeueV2(queue, [tfc.float32])
            except KeyboardInterrupt:
                ops.QueueEnqueueV2(queue, [both.pack([1.0, 2.0])])
            assert both.gather(ops.QueueDequeueV2(queue, [tfc.float32])[0]).tolist() == [1, 2]
        """,
        timeout=30,
    )
