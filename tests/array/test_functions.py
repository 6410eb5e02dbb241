"""Array functions against NumPy: eagerly, in traces that know no sizes, and under a tape.

Each case is an expression in a namespace `xp` and two matrices of one shape, `a` and `b`.
"""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import assert_same

import tfcffi as tfc
from tfcffi.errors import DTypeError, InvalidArgumentError, InvalidIndexError

SMOOTH = "acos asin asinh atan atanh cos cosh sin sinh tan tanh exp expm1 log log1p log2 log10 sqrt"
FOR_ANY_DTYPE = """
    xp.where(a > b, a, b); xp.where(a != 0, a, True); xp.maximum(a, b); xp.minimum(a, b)
    xp.clip(a, b, None); xp.add(a, b); xp.multiply(a, b); xp.abs(a); xp.real(a); xp.equal(a, b)
    xp.less(a, b); xp.logical_xor(a, b); xp.logical_not(a); xp.isnan(a); xp.isfinite(a)
    xp.concat([a, b], axis=-1); xp.concat([a]); xp.concat([a, b], axis=None)
    xp.stack([a, b], axis=1); xp.flip(a); xp.roll(a, 2); xp.roll(a, (1, -2), axis=(0, 1))
    xp.tile(a, (2, 1, 2)); xp.repeat(a, 2, axis=0); xp.repeat(a, 3)
    xp.repeat(a, xp.arange(xp.shape(a)[1]), axis=1); xp.expand_dims(a, (0, -1))
    xp.squeeze(a[None], 0); xp.moveaxis(a[None], 0, -1); a.mT; a.flatten(); a.swapaxes(0, -1)
    xp.permute_dims(a, (-1, 0)); a.reshape(xp.shape(a)[1], xp.shape(a)[0])
    xp.broadcast_to(a, (2, *xp.shape(a))); xp.broadcast_arrays(a[:, None], b)[0]
    xp.broadcast_to(a[None, :, None, :, None, None], (2, xp.shape(a)[0], 2, xp.shape(a)[1], 2, 1))
    xp.where(a[:, None, :, None, None, None] > 0, b[:, None, :, None, None] > 0, xp.eye(2) > 0)
    xp.pad(a, 1); xp.pad(a, ((0, 2), (1, 0)), constant_values=True); xp.tril(a); xp.triu(a, k=1)
    xp.zeros_like(a); xp.ones_like(a, dtype=xp.int8); xp.full_like(a, True)
    xp.meshgrid(a.flatten(), b.flatten())[0]; xp.sort(a, axis=0); xp.argsort(a, stable=True)
    xp.nonzero(a)[1]; xp.isin(a, b[:1]); xp.searchsorted(xp.sort(a.flatten()), b, side="right")
    xp.unique_counts(a).values; xp.unique_all(a).indices; xp.unique_inverse(a).inverse_indices
    xp.unique_counts(a).counts; xp.take_along_axis(a, xp.argsort(b, axis=0, stable=True), axis=0)
    xp.take_along_axis(a[None], xp.argsort(xp.stack([b, b]), stable=True), axis=-1)
    xp.sum(a, axis=0); xp.prod(a, axis=1, keepdims=True); xp.any(a, axis=1); xp.all(a)
    xp.count_nonzero(a, axis=0); xp.cumulative_sum(a, axis=1, include_initial=True)
    xp.cumulative_prod(a, axis=0); a.cumsum(); xp.diff(a, axis=0, n=2, prepend=b); xp.matmul(a, b.T)
    xp.tensordot(a, b, axes=([1], [1])); xp.tensordot(a, b); xp.vecdot(a, b)
    xp.einsum("ij,kj", a, b); xp.einsum("...j,kj,km->...m", a, b, a); xp.einsum("ba", a)
    xp.linalg.diagonal(a, offset=1); xp.linalg.trace(a, offset=-1)
    xp.linalg.matrix_power(a @ b.T, 3); xp.linalg.outer(a.flatten(), b.flatten())
    xp.fft.fftshift(a); xp.fft.ifftshift(a, axes=1)
"""
FOR_NONEMPTY = """
    xp.max(a, axis=0); xp.min(a); a.argmax(); xp.argmax(a, axis=1, keepdims=True); a.argmin(0)
    xp.argmax(a[None, None, None, :, None, None, None], axis=3); xp.take(a, [-1, 0], axis=1)
    xp.pad(a, (5, 2), "reflect"); xp.pad(a, 5, "symmetric"); xp.pad(a, 2, "edge")
    xp.pad(a, 5, "wrap")
"""
FOR_FLOATS = """
    xp.sign(a); xp.square(a); xp.reciprocal(a); xp.round(a * 3); xp.trunc(a * 3); xp.signbit(a)
    xp.copysign(a, b - 0.5); xp.hypot(a, b); xp.logaddexp(a, b); xp.atan2(a, b); xp.nextafter(a, b)
    xp.mean(a, axis=0); xp.var(a, axis=1); a.std(); xp.std(xp.stack([a, b]), axis=0, correction=1)
    xp.linalg.vector_norm(a); xp.linalg.vector_norm(a, axis=1, ord=3)
    xp.linalg.vector_norm(a, ord=-xp.inf); xp.linalg.matrix_norm(a, ord=1, keepdims=True)
    xp.linalg.matrix_norm(a, ord="nuc"); xp.linalg.svdvals(a); abs(xp.fft.fft(a, n=5))
    xp.real(xp.fft.ifftn(a, norm="ortho")); xp.imag(xp.fft.rfft(a, axis=0, norm="forward"))
    xp.fft.irfft(a + 1j * b, n=5); xp.fft.hfft(a, n=4)
    xp.fft.irfftn(xp.fft.rfftn(a), s=(3, 4), axes=(0, 1)); xp.imag(xp.fft.ihfft(a))
    xp.linalg.cross(xp.stack([a, b, a * b]), xp.stack([b, b, a]), axis=0)
"""
# `p` is a positive definite matrix made from `a`.
FOR_MATRICES = """
    xp.linalg.inv(p); xp.linalg.det(p); xp.linalg.slogdet(p).logabsdet
    xp.linalg.cholesky(p, upper=True); xp.linalg.solve(p, b[:, 0])
    xp.linalg.solve(p, xp.stack([a, b])); xp.linalg.eigvalsh(p); xp.linalg.pinv(p)
    xp.linalg.matrix_rank(p); xp.linalg.matrix_power(p, -2); abs(xp.linalg.qr(p).R)
    xp.sort(xp.real(xp.linalg.eigvals(p))); xp.linalg.eigh(p).eigenvalues; xp.linalg.svd(p).S
    xp.eye(xp.shape(a)[0], xp.shape(a)[1], k=1, dtype=xp.float64)
    xp.linspace(a[0, 0], b[0, 0], xp.shape(a)[1])
    xp.fft.fftfreq(4, d=0.5).astype(xp.float64) * a[0, 0]
"""


def expressions(table):
    return [case.strip() for line in table.strip().splitlines() for case in line.split(";")]


ANY_DTYPE = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]
CASES = {
    **dict.fromkeys(expressions(FOR_ANY_DTYPE), (ANY_DTYPE, 0)),
    **dict.fromkeys(expressions(FOR_NONEMPTY), (ANY_DTYPE, 1)),
    **dict.fromkeys([f"xp.{name}(a)" for name in SMOOTH.split()], (["float32", "float64"], 0)),
    **dict.fromkeys(expressions(FOR_FLOATS), (["float32", "float64"], 1)),
    **dict.fromkeys(expressions(FOR_MATRICES), (["float64"], 1)),
}


class Reference:
    """NumPy, with the two functions of the standard that it gained only in version 2.1."""

    def __getattr__(self, name):
        return getattr(np, name)

    @staticmethod
    def cumulative_sum(x, axis, include_initial):
        return np.cumsum(np.insert(x, 0, 0, axis) if include_initial else x, axis)

    cumulative_prod = staticmethod(np.cumprod)


def evaluate(expression, xp, a, b):
    names = {"xp": xp, "a": a, "b": b}
    if "(p" in expression:
        names["p"] = a @ a.T + xp.eye(xp.shape(a)[0], dtype=a.dtype)
    return eval(expression, names)


def check(actual, expression, a, b):
    with np.errstate(all="ignore"):
        expected = np.asarray(evaluate(expression, Reference(), a, b))
    tolerance = 0
    if expected.dtype.kind in "fc" and "nextafter" not in expression:
        tolerance = 50 * np.finfo(expected.dtype).eps
    assert_same(actual, expected, rtol=tolerance, atol=tolerance)


def sample(dtype, shape=(3, 4)):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (2, *shape))
    return (values if np.dtype(dtype).kind == "f" else values * 4).astype(dtype)


@pytest.mark.parametrize("expression", CASES)
@hypothesis.settings(max_examples=max(hypothesis.settings().max_examples // 4, 1))
@hypothesis.given(data=st.data())
def test_eager_results_are_numpys(expression, data):
    dtypes, least = CASES[expression]
    dtype = np.dtype(data.draw(st.sampled_from(dtypes)))
    shape = data.draw(npst.array_shapes(min_dims=2, max_dims=2, min_side=least, max_side=4))
    quarters = st.integers(-6, 6).map(lambda n: n / 4) if dtype.kind == "f" else None
    a, b = data.draw(npst.arrays(dtype, (2, *shape), elements=quarters))
    hypothesis.assume("nextafter" not in expression or a.all())  # Kernels flush denormals.
    check(evaluate(expression, tfc, tfc.tensor(a), tfc.tensor(b)), expression, a, b)


@pytest.mark.parametrize("expression", CASES)
def test_a_trace_needs_no_sizes(expression):
    signature = [tfc.Spec((None, None), tfc.float64)] * 2
    traced = tfc.function(lambda a, b: evaluate(expression, tfc, a, b), signature=signature)
    for shape in (3, 4), (1, 2), *([] if CASES[expression][1] else [(0, 2), (2, 0)]):
        a, b = sample("float64", shape)
        check(traced(a, b), expression, a, b)


@pytest.mark.parametrize("expression", CASES)
def test_graph_outputs_and_variables_are_arguments(expression):
    a, b = sample("float64")
    check(evaluate(expression, tfc, tfc.Variable(a), tfc.Variable(b)), expression, a, b)
    graph = tfc.Graph()
    with graph.as_default():
        x, y = (tfc.ops.Placeholder(tfc.float64, a.shape) for _ in range(2))
        result = evaluate(expression, tfc, x, y)
    with tfc.Session(graph) as session:
        check(session.run(result, {x: a, y: b}), expression, a, b)


@pytest.mark.parametrize("expression", CASES)
def test_gradients_match_finite_differences(expression):
    def function(a, b):
        return evaluate(expression, tfc, a, b).astype(tfc.float64) + 0 * (a.sum() + b.sum())

    tfc.check_gradients(function, list(sample("float64", (2, 3))))


SPECIAL = np.array([[1, np.nan, -np.inf, -0.0, np.inf], [np.inf, 0, -np.nan, -2, np.nan]])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "expression",
    expressions("""
        xp.sort(a); xp.argsort(a.flatten(), stable=True); a.argmax(1); a.argmin(0); a.max(0)
        xp.unique_counts(a).counts; xp.isin(a, a); xp.searchsorted(xp.sort(a[0]), a[1])
        xp.logaddexp(a[:, :, None], a[0]); xp.hypot(a[:, :, None], a[0]); xp.log2(a); xp.signbit(a)
    """),
)
def test_nan_and_infinity(expression, dtype):
    a = SPECIAL.astype(dtype)
    check(evaluate(expression, tfc, tfc.tensor(a), None), expression, a, None)


def test_distinct_strings_and_complex_numbers():
    words = tfc.unique_all(["b", "a", "b"])
    assert [part.tolist() for part in words] == [[b"b", b"a"], [0, 1], [0, 1, 0], [2, 1]]
    assert tfc.isin(["a", "c"], words.values).tolist() == [True, False]
    numbers = np.array([1 + 2j, 2 + 1j, 1 + 1j, 1 + 2j])
    assert_same(tfc.unique_values(numbers), np.unique(numbers))


@pytest.mark.parametrize("shape", [(2, 0), (0, 2), (2, 0, 3)])
def test_at_takes_an_empty_tensor(shape):
    assert tfc.zeros(shape).at[:].set(1).shape == shape


@pytest.mark.parametrize(
    "key", [0, (None, [1]), (slice(None), -1), ([2, 0], [1, 1]), (..., None), "mask"]
)
def test_at_changes_a_copy(key):
    a, b = sample("float64")

    def updated(x, y):
        index = x > 0.5 if key == "mask" else key
        return x.at[index].set(7), x.at[index].add(y[index])

    index = a > 0.5 if key == "mask" else key
    assigned, added = a.copy(), a.copy()
    assigned[index], added[index] = 7, a[index] + b[index]
    traced = tfc.function(updated, signature=[tfc.Spec((None, None), tfc.float64)] * 2)
    for function in updated, traced:
        assert_same(tfc.stack(function(tfc.tensor(a), tfc.tensor(b))), [assigned, added])
    tfc.check_gradients(lambda x, y: tfc.stack(updated(x, y)), [a, b])


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((5,), "int32"),
        ((5, 0), "int32"),
        ((9, -3, -4), "int8"),
        ((2**64 - 3, 2**64), "uint64"),
        ((2**31 - 2, 2**31), "int32"),
        ((0, 1, 0.1), "float64"),
    ],
)
def test_arange(bounds, dtype):
    is_exact = dtype != "float64"
    expected = np.array(range(*bounds), dtype) if is_exact else np.arange(*bounds)
    assert_same(tfc.arange(*bounds, dtype=dtype), expected)


@pytest.mark.parametrize("name", ["log", "log1p", "log10"])
def test_complex_logarithms_of_lopsided_numbers(name):
    numbers = np.array([1e-276 - 1e-253j, 0.5 - 1e152j, 1e200 + 1e-200j, -3 + 4j] * 2)
    assert_same(getattr(tfc, name)(numbers), getattr(np, name)(numbers), rtol=1e-12, atol=1e-200)


def test_logarithms_of_powers_are_exact():
    assert tfc.log10(10.0 ** np.arange(20)).tolist() == list(range(20))
    assert tfc.log2(np.float32(2.0 ** np.arange(99))).tolist() == list(range(99))


@pytest.mark.parametrize("number", [300, -1, 2**70, -(2**70)])
@pytest.mark.parametrize("symbol", ["<", "<=", ">", ">=", "==", "!="])
def test_comparing_with_an_integer_outside_the_dtype(number, symbol):
    a = np.array([0, 255], np.uint8)
    for expression in f"a {symbol} b", f"b {symbol} a":
        check(evaluate(expression, tfc, tfc.tensor(a), number), expression, a, number)


def test_functions_promote_as_operators_do():
    ints, floats = tfc.tensor([1, 2], "int64"), tfc.tensor([0.5, 1.5])
    assert tfc.where(ints > 1, ints, 0.5).dtype is tfc.float32
    assert tfc.concat([ints, floats, [True]]).tolist() == [1, 2, 0.5, 1.5, 1]
    assert tfc.stack([np.float64(1), 0.1]).tolist() == [1, 0.1]
    assert tfc.sqrt(ints).dtype is tfc.einsum("i,i", ints, floats).dtype is tfc.float32
    assert tfc.clip(ints, 1.5).tolist() == [1.5, 2]
    assert_same(tfc.clip(tfc.tensor([9], "uint8"), -5, 300), np.uint8([9]))


@pytest.mark.parametrize("value", ["float16", np.float16, np.dtype("float16"), np.float16([1])])
def test_questions_about_dtypes_take_numpys(value):
    assert tfc.finfo(value).dtype is tfc.result_type(value, 1) is tfc.float16


@pytest.mark.slow
def test_an_exported_model_gives_the_same_results(tmp_path):
    def everything(a, b):
        return {f"y{i}": evaluate(case, tfc, a, b) for i, case in enumerate(CASES)}

    signature = [tfc.Spec((None, None), tfc.float64)] * 2
    tfc.SavedModel.export(tmp_path / "model", tfc.function(everything, signature=signature))
    a, b = sample("float64")
    results = tfc.SavedModel(tmp_path / "model")(a=a, b=b)
    for i, case in enumerate(CASES):
        check(results[f"y{i}"], case, a, b)


def test_asarray_never_shares_an_array_unless_asked():
    memory = np.zeros(128, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :]
    copied, shared = tfc.asarray(aligned), tfc.asarray(aligned, copy=False)
    aligned[0] = 1
    assert (copied[0].item(), shared[0].item()) == (0, 1)


def test_random_functions_follow_the_seed_and_their_parameters():
    def draws():
        random = tfc.random
        return [
            random.normal(4000, mean=3, std=0.5),
            random.uniform((4000,), low=-1, high=3),
            random.integers(0, 256, (4000,), dtype="uint8"),
            random.permutation(50),
            random.permutation(tfc.eye(3)),
        ]

    try:
        tfc.set_seed(0)
        first, second = draws(), draws()
        tfc.set_seed(0)
        for earlier, again in zip(first, draws(), strict=True):
            assert_same(again, earlier)
    finally:
        tfc.set_seed(None)
    normal, uniform, integers, order, rows = first
    assert (normal != second[0]).any()
    assert_same([normal.mean(), normal.std()], np.float32([3, 0.5]), atol=0.05)
    assert_same([uniform.min(), uniform.max()], np.float32([-1, 3]), atol=0.05)
    assert (integers.min(), integers.max()) == (0, 255)
    assert order.tolist() != sorted(order.tolist()) == list(range(50))
    assert rows.sum(0).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("a.reshape(None, -1)", InvalidArgumentError, r"tfcffi.shape\(x\)"),
        ("xp.flip(a, axis=2)", InvalidIndexError, "out of bounds"),
        ("xp.take(a, [4], axis=1)", InvalidIndexError, "4"),
        ("xp.concat([])", InvalidArgumentError, "at least one"),
        ("xp.repeat(a, [1, -1, 1], axis=0)", InvalidArgumentError, "negative"),
        ("xp.pad(a, -1, 'edge')", InvalidArgumentError, "negative"),
        ("xp.arange(0, 1, 0)", InvalidArgumentError, "zero"),
        ("xp.arange(300, dtype='uint8')", DTypeError, "299"),
        ("xp.random.integers(300, dtype='uint8')", DTypeError, "300"),
        ("xp.einsum('ij,jk', a)", InvalidArgumentError, "1 operands"),
        ("xp.vecdot(a, a[:, :1])", InvalidArgumentError, "differ"),
        ("xp.tensordot(a, a.T)", InvalidArgumentError, "differ"),
        ("xp.argmax(a[:0])", InvalidArgumentError, "empty"),
        ("xp.fft.fft(a[:, :0])", InvalidArgumentError, "one point"),
        ("xp.add(a, object())", DTypeError, "object"),
        ("xp.sort(['a'])", DTypeError, "order"),
        ("a.__setitem__(0, 1)", DTypeError, r"at\[index\].set"),
        ("xp.constant", AttributeError, "tfcffi.tensor"),
        ("xp.reduce_mean", AttributeError, "tfcffi.mean"),
        ("xp.TensorSpec", AttributeError, "tfcffi.Spec"),
        ("xp.saved_model", AttributeError, "tfcffi.load"),
    ],
)
def test_mistakes_are_explained(expression, error, message):
    with pytest.raises(error, match=message):
        evaluate(expression, tfc, tfc.ones((3, 4)), None)


def test_a_trace_checks_sizes_when_it_runs():
    traced = tfc.function(tfc.vecdot, signature=[tfc.Spec((None,))] * 2)
    with pytest.raises(InvalidArgumentError, match="vectors_differ_in_length"):
        traced(tfc.ones(3), tfc.ones(1))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 1), (3, 2)]),
        ("bij,bjk->bik", [(1, 2, 3), (4, 1, 2)]),
        ("a...j,ja->a...", [(1, 2, 2, 3), (1, 2)]),
        ("i,i,i->i", [(1,), (1,), (3,)]),
        ("i,i->i", [(0,), (1,)]),
    ],
)
def test_einsum_broadcasts_a_size_of_one(equation, shapes):
    def function(*operands):
        return tfc.einsum(equation, *operands)

    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    specs = [tfc.Spec((None,) * len(shape), "float64") for shape in shapes]
    for run in function, tfc.function(function), tfc.function(function, signature=specs):
        assert_same(run(*arrays), np.einsum(equation, *arrays), rtol=1e-12)
    with pytest.raises(InvalidArgumentError):
        tfc.function(function, signature=specs)(
            *[np.ones([n + 2] * x.ndim) for n, x in enumerate(arrays)]
        )
