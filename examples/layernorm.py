"""Layer norm as an op, whose one vjp works in every framework. train.py and ddp.py use it."""

from pathlib import Path
from typing import Any

import kernbind as kb

m = kb.load(Path(__file__).with_name("layernorm.cu"))
launch: dict[str, Any] = {"grid": "rows", "block": 32, "shared": "32 * sizeof(T)"}

layernorm = m.layernorm.op(
    "x[*rows, d], weight[d], bias[d] -> y[*rows, d], mean[*rows], rstd[*rows]", **launch
)
layernorm_backward = m.layernorm_backward.op(
    "dy[*rows, d], dmean[*rows], drstd[*rows], x[*rows, d], weight[d], mean[*rows], rstd[*rows]"
    " -> dx[*rows, d], dweight[d], dbias[d]",
    zeros=["dweight", "dbias"],
    **launch,
)


@layernorm.vjp
def _(grad: Any, output: Any, x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return layernorm_backward(*grad, x, weight, output.mean, output.rstd)
