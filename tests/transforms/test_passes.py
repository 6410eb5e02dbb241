"""Each pass keeps the eager results, and applies only where its preconditions hold."""

import collections
import tracemalloc

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import errors, ops
from tfcffi.eager import onednn
from tfcffi.transforms.pipeline import optimize_function

RANDOM = np.random.default_rng(0)
ONES = [1, 1, 1, 1]


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


@pytest.fixture
def with_onednn():
    if not onednn.is_used(tfc.current_context()):
        pytest.skip("the runtime does not use oneDNN on this processor")


def traced_ops(function, *inputs):
    """Compare a trace with the eager result, and count the ops of its optimised form."""
    traced = tfc.function(function)
    assert_same(traced(*inputs), function(*map(tfc.tensor, inputs)), rtol=1e-5, atol=1e-5)
    concrete = traced.concrete(*inputs)
    _, functions = optimize_function(concrete.name, concrete.function_defs(), tfc.current_context())
    return collections.Counter(node.op for each in functions.values() for node in each.node_def)


def load(folder, function, shape, **options):
    path = folder / f"model{len(list(folder.iterdir()))}"
    tfc.SavedModel.export(path, tfc.function(function, signature=[tfc.Spec(shape)]))
    return tfc.SavedModel(path, **options)


def optimized_ops(folder, function, x):
    """Compare an optimised model with the eager result, and count the ops that it runs."""
    model = load(folder, function, x.shape, optimize=True, engine="tensorflow")
    assert_same(model(x)["output_0"], function(tfc.tensor(x)), rtol=1e-4, atol=1e-5)
    return collections.Counter(operation.type for operation in model.session.graph)


def linear_op(name):
    weights = tfc.Variable(
        normal(*{"matmul": (4, 4), "conv": (2, 2, 4, 4)}.get(name, (2, 2, 4, 1)))
    )
    if name == "matmul":
        return lambda x: x.reshape(-1, 4) @ weights
    op = ops.Conv2D if name == "conv" else ops.DepthwiseConv2dNative
    return lambda x: op(x, weights, ONES, "SAME")


LINEAR = ["matmul", "conv", "depthwise"]
IMAGE = normal(2, 3, 3, 4)


def test_nested_calls_are_inlined():
    inner = tfc.function(ops.Sin)
    middle = tfc.function(lambda x: inner(inner(x)))
    assert traced_ops(lambda x: middle(x) + middle(x), normal(2))["Sin"] == 4


def test_inlined_effects_run_in_order_even_if_unused():
    total = tfc.Variable(1.0)
    double = tfc.function(lambda: total.assign(total * 2) is None)
    read = tfc.function(lambda: total + 0)

    @tfc.function
    def steps():
        before = read()
        double()
        total.assign_add(1.0)
        between = read()
        double()
        return before, between

    assert [each.item() for each in steps()] == [1, 3]
    assert total.item() == 6


def test_a_function_marked_noinline_stays_a_call_and_is_not_remapped():
    inner = tfc.function(lambda x: ops.Maximum(x, x * 2.0)).concrete(tfc.Spec((2,)))
    inner.set_attr("_noinline", True)
    assert traced_ops(inner, np.float32([-3, 1]))["PartitionedCall"] == 1
    with tfc.Graph().as_default() as graph:
        x = ops.Placeholder(tfc.float32, (2,))
        y = inner(x)
    assert tfc.Session(graph).run(y, {x: [-3, 1]}).tolist() == [-3, 2]


def test_constants_are_folded_by_running_their_ops():
    counts = traced_ops(lambda x: x / ops.Sqrt(ops.AddV2([1.0, 7.0], 2.0)), normal(2))
    assert (counts["Sqrt"], counts["AddV2"], counts["RealDiv"]) == (0, 0, 1)


def test_a_constant_that_fails_does_so_only_if_it_runs():
    function = tfc.function(lambda p: tfc.cond(p, lambda: ops.FloorDiv(1, 0), lambda: 5))
    assert function(np.False_).item() == 5
    with pytest.raises(errors.InvalidArgumentError, match="division by zero"):
        function(np.True_)


def test_a_constant_that_would_grow_is_not_folded():
    column = normal(300, 1)
    assert traced_ops(lambda x: x + ops.Mul(column, column.T), normal(1))["Mul"] == 1


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize(
    ("shape", "is_fused"),
    [((4,), True), ((1, 4), True), ((), False), ((1,), False), ((1, 1, 1, 1, 4), False)],
)
def test_a_bias_is_fused_if_it_has_one_number_for_each_channel(with_onednn, name, shape, is_fused):
    linear, bias = linear_op(name), tfc.Variable(normal(*shape))
    assert traced_ops(lambda x: bias + linear(x), IMAGE)["AddV2"] == (not is_fused)


def test_a_product_that_has_another_use_is_not_fused(with_onednn):
    linear, bias = linear_op("matmul"), normal(4)
    assert traced_ops(lambda x: (y := linear(x)) * (y + bias), IMAGE)["MatMul"] == 1


ACTIVATIONS = {
    "Relu": ops.Relu,
    "Relu6": ops.Relu6,
    "Elu": ops.Elu,
    "Tanh": ops.Tanh,
    "Sigmoid": ops.Sigmoid,
    "LeakyRelu": lambda x: ops.LeakyRelu(x, 0.3),
    "steep": lambda x: ops.LeakyRelu(x, 2.0),
    "flat": lambda x: ops.LeakyRelu(x, 0.0),
    "swish": lambda x: x * ops.Sigmoid(x),
    "silu": lambda x: x * ops.Sigmoid(1.0 * x),
}


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_their_values_and_nan(name, activation):
    linear, bias, x = linear_op(name), normal(4), IMAGE.copy()
    x[0, 0, 0, 0] = np.nan
    traced_ops(lambda x: ACTIVATIONS[activation](linear(x) + bias), x)


@pytest.mark.parametrize(
    ("name", "activation"), [("matmul", "Tanh"), ("conv", "silu"), ("depthwise", "Elu")]
)
def test_an_activation_is_fused(with_onednn, name, activation):
    linear, bias = linear_op(name), normal(4)
    counts = traced_ops(lambda x: ACTIVATIONS[activation](linear(x) + bias), IMAGE)
    assert not counts.keys() & {"Tanh", "Elu", "Sigmoid", "Mul", "_MklSwish"}


def batch_norm(gamma, mean=0.5):
    scale, offset, mean = (tfc.Variable(np.full(4, each, "f4")) for each in (gamma, 0.25, mean))
    return lambda x: (x - mean) * (scale * ops.Rsqrt(scale * 0 + 2.0)) + offset


@pytest.mark.parametrize("name", LINEAR)
def test_a_written_out_batch_norm_is_folded(tmp_path, name):
    linear, norm = linear_op(name), batch_norm(1.5)
    counts = optimized_ops(tmp_path, lambda x: norm(linear(x)), IMAGE)
    assert not counts.keys() & {"Mul", "Sub", "Rsqrt"}


@pytest.mark.parametrize("is_training", [False, True])
def test_the_batch_norm_op_is_folded_in_inference_only(tmp_path, is_training):
    linear, vectors = linear_op("conv"), [tfc.Variable(abs(normal(4))) for _ in range(4)]

    def network(x):
        return ops.FusedBatchNormV3(linear(x), *vectors, epsilon=0.01, is_training=is_training)[0]

    assert optimized_ops(tmp_path, network, IMAGE)["FusedBatchNormV3"] == is_training


@pytest.mark.parametrize(("gamma", "mean"), [(np.inf, 0.5), (1e30, 0.5), (1.5, 1e8)])
def test_an_extreme_batch_norm_is_not_folded(tmp_path, gamma, mean):
    linear, norm = linear_op("matmul"), batch_norm(gamma, mean)
    assert optimized_ops(tmp_path, lambda x: norm(linear(x)), IMAGE)["Mul"] == 1


def test_a_pad_of_the_channels_survives_a_convolution():
    kernel = normal(1, 1, 5, 2)
    paddings = [[0, 1], [1, 1], [0, 0], [0, 1]]
    traced_ops(lambda x: ops.Conv2D(ops.Pad(x, paddings), kernel, ONES, "VALID"), IMAGE)


@pytest.mark.parametrize("row", [[np.nan, 1, 2], [np.inf, 1, 2], [-np.inf] * 3, [-np.inf, 1, 2]])
def test_softmax_of_a_row_that_is_not_finite(row):
    traced_ops(ops.Softmax, np.float32([row, [1, 2, 3]]))


@pytest.mark.parametrize("shape", [(3,), (2, 1, 2, 1, 2, 3), (2, 1, 0, 1, 2, 3), (1,) * 6 + (0,)])
@pytest.mark.parametrize("knows_rank", [True, False])
def test_softmax_of_any_rank(shape, knows_rank):
    x = normal(*shape)
    spec = tfc.Spec([None] * len(shape) if knows_rank else None)
    assert_same(tfc.function(ops.Softmax, signature=[spec])(x), ops.Softmax(x), rtol=1e-5)


def test_negative_zeros_keep_their_sign(tmp_path):
    model = load(tmp_path, lambda x: 1 / (x * np.full(300, -0.0, "f4")), (300,))
    assert (model(np.ones(300))["output_0"] == -np.inf).all()


def test_a_dataset_function_goes_through_the_pipeline_and_not_the_remapper():
    gamma, beta = tfc.Variable(np.ones(4, "f4")), tfc.Variable(np.zeros(4, "f4"))

    def network(x):
        mean = x.mean(axis=1, keepdims=True)
        variance = ops.SquaredDifference(x, mean).mean(axis=1, keepdims=True)
        y = (x - mean) / ops.Sqrt(variance + 1e-6) * gamma + beta
        return ops.Maximum(y, y * 2.0) + ops.Softmax(x)

    x = np.float32([[0.01, 0.02, 0.03, 0.04], [np.inf, 0, 0, 0]])
    function = tfc.function(network).concrete(tfc.Spec(x.shape))
    source = ops.TensorDataset([x], [x.shape])
    data = ops.MapDataset(source, function.captures, function, [tfc.float32], [x.shape])
    assert_same(next(tfc.iterate(data)), network(tfc.tensor(x)), rtol=1e-5)


def test_symbolic_gradient_sees_the_function_as_it_was_written():
    weights, bias = np.float32([[2, 3]]), np.float32([1, 1])
    function = tfc.function(lambda x: ops.Add(x @ weights, bias)).concrete(tfc.Spec((1, 1)))
    [gradient] = ops.SymbolicGradient([[[1.0]], [[1.0, 1.0]]], [tfc.float32], function)
    assert gradient.tolist() == [[5]]


def test_swish_of_many_axes():
    traced_ops(ACTIVATIONS["swish"], normal(*[1] * 12, 2))


def test_the_softmax_guard_changes_no_finite_value():
    x = RANDOM.normal(size=(2, 5000)).astype(np.float16)
    assert_same(
        tfc.function(ops.Softmax)(x).numpy().sum(1, "f4"),
        ops.Softmax(x).numpy().sum(1, "f4"),
        atol=1e-3,
    )


def test_folding_a_chain_keeps_only_the_values_in_use():
    def chain(x):
        constant = ops.Neg(np.ones(2**18, np.float32))
        for _ in range(100):
            constant = ops.Neg(constant)
        return x + constant

    function = tfc.function(chain).concrete(tfc.Spec(()))
    tracemalloc.start()
    try:
        assert function(2.0)[0].item() == 1
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_a_convolution_of_one_channel_does_not_collide_with_a_depthwise_one(tmp_path):
    ones, bias = np.ones(ONES, np.float32), tfc.Variable([2.0])
    model = load(tmp_path, lambda x: ops.BiasAdd(ops.Conv2D(x, ones, ONES, "VALID"), bias), ONES)
    assert ops.DepthwiseConv2dNative(ones, ones, ONES, "VALID").item() == 1
    assert model(ones)["output_0"].item() == 3


def test_a_constant_filter_for_one_input_channel():
    x, kernel = normal(1, 5, 7, 1), normal(1, 5, 1, 8)
    convolve = tfc.function(lambda x: ops.Conv2D(x, kernel, [1, 1, 3, 1], "VALID"))
    assert_same(convolve(x)[:, :, 0], x[:, :, :5, 0] @ kernel[0, :, 0], rtol=1e-5, atol=1e-5)
