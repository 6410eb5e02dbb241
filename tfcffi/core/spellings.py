"""What to write in place of the TensorFlow and NumPy names that tfcffi spells differently."""

UNKNOWN_SIZE_ADVICE = (
    "`x.shape` has None for a size that a trace does not know. "
    "Use `tfcffi.shape(x)`, which gives the sizes when the trace runs"
)

_REDUCTIONS = "all", "any", "max", "mean", "min", "prod", "sum"
_SPELLINGS = {
    **{f"reduce_{name}": f"`tfcffi.{name}(x, axis=...)`" for name in _REDUCTIONS},
    **{f"arc{name}": f"`tfcffi.a{name}`" for name in ("cos", "sin", "tan", "tan2")},
    **{name: f"`tfcffi.nn.{name}`" for name in ("log_softmax", "one_hot", "sigmoid", "softmax")},
    "Module": "dicts or lists of `tfcffi.Variable`",
    "TensorShape": "a tuple, with None for an unknown size",
    "TensorSpec": "`tfcffi.Spec(shape, dtype)`",
    "add_n": "`tfcffi.ops.AddN`",
    "boolean_mask": "`x[mask]`",
    "cast": "`x.astype(dtype)`",
    "clip_by_value": "`tfcffi.clip`",
    "concatenate": "`tfcffi.concat`",
    "constant": "`tfcffi.tensor`",
    "convert_to_tensor": "`tfcffi.asarray`",
    "cumprod": "`tfcffi.cumulative_prod`",
    "cumsum": "`tfcffi.cumulative_sum`",
    "dot": "`a @ b`",
    "fill": "`tfcffi.full`",
    "gather": "`tfcffi.take(x, indices, axis=...)` or `x[indices]`",
    "gather_nd": "`x[rows, columns]` or `tfcffi.ops.GatherNd`",
    "identity": "`tfcffi.ops.Identity`",
    "io": "`tfcffi.parse_example`, `tfcffi.fs` or ops such as `tfcffi.ops.ReadFile`",
    "keras": "`tfcffi convert model.keras OUT`, and then `tfcffi.load(OUT)`",
    "math": "the functions of `tfcffi` itself, such as `tfcffi.log`",
    "norm": "`tfcffi.linalg.vector_norm` or `tfcffi.linalg.matrix_norm`",
    "power": "`tfcffi.pow`",
    "print": "`tfcffi.ops.PrintV2(tfcffi.ops.StringFormat([x]))`",
    "range": "`tfcffi.arange`",
    "rank": "`x.ndim`",
    "raw_ops": "`tfcffi.ops`",
    "reverse": "`tfcffi.flip`",
    "saved_model": "`tfcffi.load`, `tfcffi.SavedModel` or `tfcffi.SavedModel.export`",
    "signal": "`tfcffi.fft`",
    "size": "`x.size`",
    "split": "slices, `tfcffi.unstack` or `tfcffi.ops.Split`",
    "strings": "ops such as `tfcffi.ops.StringJoin`",
    "tensor_scatter_nd_add": "`x.at[index].add(values)`",
    "tensor_scatter_nd_update": "`x.at[index].set(values)`",
    "train": "`tfcffi.Checkpoint` or `tfcffi.optimizers`",
    "transpose": "`x.transpose(axes)` or `tfcffi.permute_dims`",
    "unique": "`tfcffi.unique_values` or `tfcffi.unique_all`",
}


def advice(name: str) -> str:
    """Return the sentence to add to the error for a missing name, or an empty string."""
    return f". Use {_SPELLINGS[name]}" if name in _SPELLINGS else ""
