"""A program gives on a GPU what it gives on the CPU. These tests skip where there is no GPU."""

import contextlib

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import errors, ops

# Recent GPUs multiply float32 matrices with a mantissa of ten bits.
TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.fixture(params=["in its block", "in no block"])
def block(request, gpu):
    return tfc.device(gpu) if request.param == "in its block" else contextlib.nullcontext()


def test_a_tensor_goes_there_and_back(gpu):
    with tfc.device(gpu):
        x = -tfc.tensor([1.0, 2.0])
    assert x.device == gpu
    assert x.tolist() == x.to("CPU:0").tolist() == np.from_dlpack(x).tolist() == [-1, -2]


@pytest.mark.parametrize("wrap", [lambda function: function, tfc.function], ids=["eager", "traced"])
def test_an_op_without_a_kernel_falls_back_to_the_cpu(block, wrap):
    with block:
        parsed = wrap(lambda text: -ops.StringToNumber(text))(tfc.tensor(["1.5"]))
    assert parsed.tolist() == [-1.5]


def test_new_shapes_and_strings_stay_in_host_memory(gpu):
    with tfc.device(gpu):
        made = tfc.tensor([2, 1]), tfc.tensor("text")
    assert all("/device:CPU:" in each.backing_device for each in made)


@pytest.mark.parametrize("values", [(1.0, 2.0), (1, 2), (b"a", b"b")], ids=str)
def test_variables_are_assigned_saved_and_restored(block, tmp_path, values):
    with block:
        variable = tfc.Variable(values[0])
        prefix = tfc.Checkpoint.save(tmp_path / "state", {"v": variable})
        assert variable.assign(values[1]).item() == values[1]
        tfc.Checkpoint(prefix).restore({"v": variable})
    assert variable.item() == values[0]


def test_an_op_never_sees_an_old_copy_of_a_shared_array(gpu):
    memory = np.zeros(32, np.float32)
    array = memory[-memory.ctypes.data % 64 // 4 :][:2]
    x = tfc.tensor(array, copy=None)
    with tfc.device(gpu):
        ops.Neg(x)
        array[:] = 5
        assert_same(ops.Neg(x), -x.numpy())


def test_a_dataset_gives_its_elements(block):
    with block:
        offset = -tfc.tensor(10.0)
        data = tfc.Dataset.from_slices([1.0, 2.0]).map(lambda x: x - offset).batch(2).prefetch()
        assert [(-batch).tolist() for batch in data] == [[-11, -12]]


@pytest.mark.parametrize("where", ["eager", "block in the trace", "block around the call"])
@pytest.mark.parametrize("on_cpu", [False, True], ids=["gpu", "cpu"])
@pytest.mark.parametrize("dilation, per_group", [(2, 4), (1, 2)], ids=["dilated", "grouped"])
def test_convolution_gradients(gpu, dilation, per_group, on_cpu, where):
    # In float64 the CPU's own backward kernels take neither dilations nor groups.
    x, kernel = normal(1, 6, 6, 4).astype("f8"), normal(2, 2, per_group, 4).astype("f8")
    device = "CPU:0" if on_cpu else gpu

    def gradients(x, kernel):
        with tfc.GradientTape() as tape:
            tape.watch([x, kernel])
            total = ops.Conv2D(x, kernel, [1] * 4, "VALID", dilations=[1, dilation, dilation, 1])
            total = total.sum()
        return tape.gradient(total, [x, kernel])

    run = tfc.device(device)(gradients) if where != "block around the call" else gradients
    with tfc.device(device):
        by_x, by_kernel = (run if where == "eager" else tfc.function(run))(
            tfc.tensor(x), tfc.tensor(kernel)
        )
    expected_x, expected_kernel, size = np.zeros_like(x), np.zeros_like(kernel), 6 - dilation
    for row, column, channel, output in np.ndindex(kernel.shape):
        source = output // per_group * per_group + channel
        window = np.s_[0, row * dilation :, column * dilation :, source]
        expected_x[window][:size, :size] += kernel[row, column, channel, output]
        expected_kernel[row, column, channel, output] = x[window][:size, :size].sum()
    assert_same(by_x, expected_x, atol=1e-9)
    assert_same(by_kernel, expected_kernel, atol=1e-9)


def test_a_check_of_sizes_still_fails(block):
    pool = tfc.function(
        lambda x: ops.MaxPool(x, [1, 3, 3, 1], [1] * 4, "VALID"),
        signature=[tfc.Spec((1, None, None, 1))],
    )
    with block:
        assert pool(np.ones((1, 3, 3, 1), "f4")).tolist() == [[[[1]]]]
        with pytest.raises(errors.InvalidArgumentError, match=r"window.must.fit"):
            pool(np.ones((1, 2, 2, 1), "f4"))


@pytest.mark.parametrize("wrap", [lambda function: function, tfc.function], ids=["eager", "traced"])
@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
def test_training_matches_the_cpu(gpu, optimizer, wrap):
    def train():
        table, weights = variables = [tfc.Variable(normal(5, 3)), tfc.Variable(normal(3, 2))]
        update = getattr(tfc.optimizers, optimizer)(variables, 0.1, clip_norm=1.0)

        @wrap
        def step():
            with tfc.GradientTape() as tape:
                loss = tfc.nn.cross_entropy(table[tfc.tensor([0, 3])] @ weights, [1, 0]).mean()
            update.apply(tape.gradient(loss, variables))

        for _ in range(3):
            step()
        return np.concatenate([each.numpy().ravel() for each in variables])

    assert_same(tfc.device(gpu)(train)(), tfc.device("CPU:0")(train)(), **TOLERANCE)


@pytest.mark.parametrize("optimize", [False, True])
def test_an_exported_model_serves_and_loads(block, tmp_path, optimize):
    x, kernel, bias = normal(2, 8), normal(8, 4), normal(4)
    expected = 1 / (1 + np.exp(-(x @ kernel + bias)))
    with block:
        w, b = tfc.Variable(kernel), tfc.Variable(bias)
        predict = tfc.function(
            lambda x: {"y": ops.Sigmoid(ops.BiasAdd(x @ w, b))}, signature=[tfc.Spec((None, 8))]
        )
        path = tfc.SavedModel.export(tmp_path / "model", predict)
        served = tfc.SavedModel(path, optimize=optimize)(x=x)["y"]
        loaded = tfc.load(path).signatures["serving_default"](x=tfc.tensor(x))["y"]
    assert_same(served, expected, **TOLERANCE)
    assert_same(loaded, expected, **TOLERANCE)
