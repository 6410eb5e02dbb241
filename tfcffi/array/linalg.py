"""Linear algebra on the last two axes of a tensor. Any axes before those make a batch of matrices.

Decompositions and solvers compute in float32 for integers and 16-bit floats, and return that.
"""

from __future__ import annotations

import math
import operator
from typing import Any, Literal, NamedTuple

from tfcffi import ops
from tfcffi.array import reductions
from tfcffi.array.arithmetic import at_least_float32, complex_dtype, real_dtype
from tfcffi.array.axes import count_of, normalize_axes, rank_of, require, size_of, sizes_of
from tfcffi.array.creation import eye
from tfcffi.array.data_types import finfo
from tfcffi.array.elementwise import conj, real
from tfcffi.array.formulas import flat_at_zero
from tfcffi.array.manipulation import broadcast_to, common_shape, moveaxis, squeeze
from tfcffi.array.manipulation import matrix_transpose as matrix_transpose
from tfcffi.array.products import matmul as matmul
from tfcffi.array.products import tensordot as tensordot
from tfcffi.array.products import vecdot as vecdot
from tfcffi.array.promotion import as_inexact, as_tensor, cast, promote_all
from tfcffi.array.types import Axes, Tensor, TensorLike
from tfcffi.core.dtypes import DTypeLike
from tfcffi.dispatch.values import as_value
from tfcffi.errors import InvalidArgumentError

__all__ = [
    *("cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv"),
    *("matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer"),
    *("pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot"),
    "vector_norm",
]


class EigResult(NamedTuple):
    """The result of `eig` and `eigh`. Each eigenvector is a column."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    """The result of `qr`."""

    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    """The result of `slogdet`."""

    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    """The result of `svd`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _wide(value: TensorLike) -> Tensor:
    return at_least_float32(as_inexact(value))


def _matrices(value: TensorLike) -> Any:
    x = as_tensor(value)
    if x.shape is not None and len(x.shape) < 2:
        raise InvalidArgumentError(f"Expected a matrix or a batch of them, got shape {x.shape}")
    return x


def _adjoint(x: Any) -> Tensor:
    return matrix_transpose(conj(x) if x.dtype.is_complex else x)


def _identities(x: Any) -> Tensor:
    """Return identity matrices in the shape and dtype of square matrices."""
    return broadcast_to(eye(size_of(x, -1), dtype=x.dtype), sizes_of(x))


def _full_basis(basis: Any, x: Any) -> Any:
    """Return a square factor of `x`. For an empty matrix the kernels leave it uninitialised."""
    return basis if x.size else ops.SelectV2(count_of(x) == 0, _identities(basis), basis)


def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """Return the Cholesky factor of Hermitian positive definite matrices.

    A matrix that is not positive definite gives NaN.

    Args:
        x: A matrix, or a batch of matrices in the last two axes.
        upper: Whether to return the upper-triangular factor `conj(L).mT` instead of `L`.

    Returns:
        The lower-triangular `L` for which `L @ conj(L).mT` equals `x`.

    Example:
        >>> tfc.linalg.cholesky([[4.0, 2.0], [2.0, 2.0]]).tolist()
        [[2.0, 0.0], [1.0, 1.0]]
    """
    if upper:
        return _adjoint(cholesky(_adjoint(_wide(x))))
    # When the kernel fails, it leaves the part above the diagonal uninitialised.
    return ops.MatrixBandPart(ops.Cholesky(_wide(x)), -1, 0)


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """Return the cross products of the vectors along an axis of size 3. Other axes broadcast.

    Example:
        >>> tfc.linalg.cross([1, 0, 0], [0, 1, 0]).tolist()
        [0, 0, 1]
    """
    vectors = [moveaxis(x, axis, -1) for x in promote_all((x1, x2))]
    message = "A cross product takes vectors of length 3"
    a, b = (require(x, size_of(x, -1) == 3, message) for x in vectors)
    return moveaxis(_rotated(a * _rotated(b) - _rotated(a) * b), -1, axis)


def _rotated(vectors: Tensor) -> Tensor:
    return ops.GatherV2(vectors, [1, 2, 0], -1)


def det(x: TensorLike, /) -> Tensor:
    """Return the determinant of square matrices.

    Example:
        >>> round(tfc.linalg.det([[2.0, 1.0], [0.0, 3.0]]).item(), 3)
        6.0
    """
    return ops.MatrixDeterminant(_wide(x))


def slogdet(x: TensorLike, /) -> SlogdetResult:
    """Return the sign and the logarithm of the determinant, which cannot overflow as `det` can.

    Returns:
        A named tuple of `sign` and `logabsdet`, the natural logarithm of the absolute value.

    Example:
        >>> tfc.linalg.slogdet(-tfc.eye(3)).sign.item()
        -1.0
    """
    sign, logarithm = ops.LogMatrixDeterminant(_wide(x))
    return SlogdetResult(sign, real(logarithm))


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """Return a diagonal of each matrix.

    Args:
        x: A matrix, or a batch of matrices in the last two axes.
        offset: The diagonal. 0 is the main one, and positive ones are above it.

    Example:
        >>> tfc.linalg.diagonal([[1, 2], [3, 4]], offset=-1).tolist()
        [3]
    """
    x = _matrices(x)
    if offset:
        x = x[..., offset:] if offset > 0 else x[..., -offset:, :]
    return ops.MatrixDiagPart(x)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Tensor:
    """Return the sum of a diagonal of each matrix.

    Args:
        x: A matrix, or a batch of matrices in the last two axes.
        offset: The diagonal. 0 is the main one, and positive ones are above it.
        dtype: The dtype of the result. By default booleans and integers add up in 64 bits.

    Example:
        >>> tfc.linalg.trace([[1, 2], [3, 4]]).item()
        5
    """
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def eig(x: TensorLike, /) -> EigResult:
    """Return the complex `eigenvalues` and `eigenvectors` of square matrices.

    Example:
        >>> tfc.linalg.eig([[2.0]]).eigenvalues.tolist()
        [(2+0j)]
    """
    x = _wide(x)
    return EigResult(*ops.Eig(x, complex_dtype(x.dtype)))


def eigvals(x: TensorLike, /) -> Tensor:
    """Return the complex eigenvalues of square matrices.

    Example:
        >>> tfc.linalg.eigvals([[2.0]]).tolist()
        [(2+0j)]
    """
    x = _wide(x)
    return EigResult(*ops.Eig(x, complex_dtype(x.dtype), compute_v=False)).eigenvalues


def eigh(x: TensorLike, /) -> EigResult:
    """Return the real, ascending `eigenvalues` and the `eigenvectors` of Hermitian matrices.

    Only the lower triangle is read.

    Example:
        >>> tfc.linalg.eigh([[3.0, 0.0], [0.0, 1.0]]).eigenvalues.tolist()
        [1.0, 3.0]
    """
    values, vectors = ops.SelfAdjointEigV2(_wide(x))
    return EigResult(real(values), vectors)


def eigvalsh(x: TensorLike, /) -> Tensor:
    """Return the real eigenvalues of Hermitian matrices, in ascending order.

    Example:
        >>> tfc.linalg.eigvalsh([[3.0, 0.0], [0.0, 1.0]]).tolist()
        [1.0, 3.0]
    """
    return real(ops.SelfAdjointEigV2(_wide(x), compute_v=False)[0])


def inv(x: TensorLike, /) -> Tensor:
    """Return the inverse of square matrices.

    Raises:
        InvalidArgumentError: A matrix is singular.

    Example:
        >>> tfc.linalg.inv([[2.0, 0.0], [0.0, 4.0]]).tolist()
        [[0.5, 0.0], [0.0, 0.25]]
    """
    return ops.MatrixInverse(_wide(x))


def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Return the `y` for which `x1 @ y == x2`.

    Args:
        x1: Square matrices.
        x2: One vector, or matrices whose batch axes broadcast with those of `x1`.

    Raises:
        InvalidArgumentError: A matrix is singular.

    Example:
        >>> tfc.linalg.solve([[2.0, 0.0], [0.0, 4.0]], [2.0, 2.0]).tolist()
        [1.0, 0.5]
    """
    x1, x2 = map(_wide, promote_all((x1, x2)))
    if rank_of(x2) == 1:
        return squeeze(solve(x1, ops.ExpandDims(x2, 1)), -1)
    if rank_of(_matrices(x1)) > 2 or rank_of(_matrices(x2)) > 2:
        batch = common_shape([sizes_of(x1)[:-2], sizes_of(x2)[:-2]])
        x1, x2 = (broadcast_to(x, [*batch, *sizes_of(x)[-2:]]) for x in (x1, x2))
    return ops.MatrixSolve(x1, x2)


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """Return square matrices raised to an integer power. A negative one inverts them first.

    Example:
        >>> tfc.linalg.matrix_power([[1, 1], [1, 0]], 10).tolist()
        [[89, 55], [55, 34]]
    """
    x, n = _matrices(x), operator.index(n)
    x = require(x, size_of(x, -1) == size_of(x, -2), "Only a square matrix has powers")
    if n == 0:
        return _identities(x)
    result = base = inv(x) if n < 0 else ops.Identity(x)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Return the outer product of two vectors, whose element `[i, j]` is `x1[i] * x2[j]`.

    Example:
        >>> tfc.linalg.outer([1, 2], [3, 4]).tolist()
        [[3, 4], [6, 8]]
    """
    x1, x2 = promote_all((x1, x2))
    if rank_of(x1) != 1 or rank_of(x2) != 1:
        raise InvalidArgumentError(f"`outer` takes vectors, not shapes {x1.shape} and {x2.shape}")
    products: Tensor = ops.ExpandDims(x1, 1) * x2
    return products


def qr(x: TensorLike, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Return `Q`, with orthonormal columns, and the upper-triangular `R` whose product is `x`.

    Args:
        x: The matrices.
        mode: "complete" makes `Q` square, and "reduced" makes it no wider than `x`.

    Example:
        >>> tfc.linalg.qr(tfc.ones((3, 2))).Q.shape
        (3, 2)
    """
    if mode not in ("reduced", "complete"):
        raise InvalidArgumentError(f"`mode` is 'reduced' or 'complete', not {mode!r}")
    x = _wide(x)
    q, r = ops.Qr(x, mode == "complete")
    return QRResult(_full_basis(q, x) if mode == "complete" else q, r)


def svd(x: TensorLike, /, *, full_matrices: bool = True) -> SVDResult:
    """Return the singular value decomposition `U`, `S` and `Vh`, with `S` real and descending.

    Args:
        x: The matrices.
        full_matrices: Make `U` and `Vh` square. Otherwise `(U * S[..., None, :]) @ Vh` is `x`.

    Example:
        >>> tfc.linalg.svd(tfc.ones((3, 2)), full_matrices=False).U.shape
        (3, 2)
    """
    x = _wide(x)
    s, u, v = ops.Svd(x, True, full_matrices)
    if full_matrices:
        u, v = _full_basis(u, x), _full_basis(v, x)
    return SVDResult(u, real(s), _adjoint(v))


def svdvals(x: TensorLike, /) -> Tensor:
    """Return the singular values of matrices, in descending order.

    Example:
        >>> tfc.linalg.svdvals([[1.0, 0.0], [0.0, -3.0]]).tolist()
        [3.0, 1.0]
    """
    return real(ops.Svd(_wide(x), False)[0])


def _is_significant(singular_values: Any, x: Any, rtol: TensorLike) -> Tensor:
    dtype = singular_values.dtype
    if rtol is None:
        rtol = cast(ops.Max(ops.Shape(x)[-2:], 0), dtype) * finfo(dtype).eps
    tolerance = ops.ExpandDims(as_value(cast(rtol, dtype), dtype, like=x), -1)
    return ops.Greater(singular_values, singular_values[..., :1] * tolerance)


def matrix_rank(x: TensorLike, /, *, rtol: TensorLike = None) -> Tensor:
    """Return the number of singular values that are not negligible.

    Args:
        x: A matrix, or a batch of matrices in the last two axes.
        rtol: Singular values up to this fraction of the largest one count as zero. The default is
            the dtype's `eps` times the longer side of the matrix.

    Example:
        >>> tfc.linalg.matrix_rank(tfc.ones((3, 3))).item()
        1
    """
    x = _wide(x)
    return reductions.sum(_is_significant(svdvals(x), x, rtol), axis=-1)


def pinv(x: TensorLike, /, *, rtol: TensorLike = None) -> Tensor:
    """Return the Moore-Penrose pseudo-inverse of matrices.

    Args:
        x: A matrix, or a batch of matrices in the last two axes.
        rtol: Singular values up to this fraction of the largest one count as zero. The default is
            the dtype's `eps` times the longer side of the matrix.

    Raises:
        InvalidArgumentError: A matrix holds NaN or an infinity.

    Example:
        >>> tfc.linalg.pinv([[2.0, 0.0]]).tolist()
        [[0.5], [0.0]]
    """
    x = _wide(x)
    # Singular vectors have no gradient where singular values repeat, but the pseudo-inverse has.
    # So they are constants here, and the result is `rows @ inv(columns^H @ x @ rows) @ columns^H`,
    # which holds for any bases of the row and column spaces of `x`.
    u, s, vh = svd(ops.StopGradient(x), full_matrices=False)
    is_kept = _is_significant(s, x, rtol)
    s, kept = cast(ops.SelectV2(is_kept, s, 1), x.dtype), cast(is_kept[..., None, :], x.dtype)
    u, v, change = u * kept, _adjoint(vh) * kept, _change_in(x)
    columns = u + change @ v / s[..., None, :]
    rows = v + _adjoint(change) @ u / s[..., None, :]
    core = ops.MatrixDiag(s) + _change_in(_adjoint(columns) @ x @ rows)
    result: Tensor = rows @ ops.MatrixSolve(core, _adjoint(columns))
    return result


def _change_in(x: Tensor) -> Tensor:
    """Return zeros that have the gradient of `x`."""
    return ops.Sub(x, ops.StopGradient(x))


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """Return `sum(abs(x) ** ord) ** (1 / ord)`.

    Args:
        x: The vectors.
        axis: The axis or axes to reduce; by default, all of them.
        keepdims: Keep each reduced axis, with size 1.
        ord: The order. `inf` gives the largest magnitude, `-inf` the smallest, and 0 the number of
            elements that are not zero.

    Example:
        >>> tfc.linalg.vector_norm([3.0, 4.0]).item()
        5.0
    """
    x = as_inexact(x)
    dtype, x = real_dtype(x.dtype), _wide(x)
    axes = normalize_axes(axis, rank_of(x))
    if ord == 2:
        norm = ops.EuclideanNorm(abs(x) if x.dtype.is_complex else x, axes, keepdims)
    elif ord == math.inf:  # The kernel gives -inf for no elements.
        norm = ops.Maximum(ops.Max(abs(x), axes, keepdims), 0)
    elif ord == -math.inf:
        norm = ops.Min(abs(x), axes, keepdims)
    elif ord == 0:
        norm = reductions.count_nonzero(x, axis=axes, keepdims=keepdims)
    elif ord == 1:
        norm = ops.Sum(abs(x), axes, keepdims)
    else:
        norm = flat_at_zero(ops.Sum(abs(x) ** ord, axes, keepdims)) ** (1 / ord)
    return cast(norm, dtype)


def matrix_norm(
    x: TensorLike, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro"
) -> Tensor:
    """Return a norm of matrices.

    Args:
        x: The matrices.
        keepdims: Keep the last two axes, with size 1.
        ord: "fro" for the Frobenius norm, or "nuc" for the sum of the singular values. 1 gives the
            largest absolute column sum, 2 the largest singular value, and `inf` the largest
            absolute row sum. -1, -2 and `-inf` give the smallest of those.

    Example:
        >>> tfc.linalg.matrix_norm([[1.0, -2.0], [3.0, 4.0]], ord=1).item()
        6.0
    """
    x = as_inexact(_matrices(x))
    if ord == "fro":
        norm = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norm = ops.Sum(svdvals(x), -1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        axis = -2 if abs(ord) == 1 else -1
        terms = svdvals(x) if abs(ord) == 2 else vector_norm(x, axis=axis, ord=1)
        norm = vector_norm(terms, axis=-1, ord=math.copysign(math.inf, ord))
    else:
        raise InvalidArgumentError(f"There is no matrix norm of order {ord!r}")
    return cast(norm[..., None, None] if keepdims else norm, real_dtype(x.dtype))
