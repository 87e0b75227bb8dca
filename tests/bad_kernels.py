"""Pipelines that put a call to the C library into Sigmoid's kernel, wherever that runs."""

import tvm
from tvm import relax, te, topi


def _calling(function, *arguments):
    def kernel(x):
        def call(inputs, outputs):
            return tvm.tirx.call_extern("int32", function, *arguments)

        return te.extern(x.shape, [x], call, dtype=str(x.dtype))

    def legalize(builder, call):
        # The extern's own result is never written, so only a shape-keeping choice uses it.
        def both(x):
            unused, y = kernel(x), topi.sigmoid(x)
            return te.compute(x.shape, lambda *i: te.if_then_else(y[i] > 2, unused[i], y[i]))

        return builder.call_te(both, call.args[0])

    return lambda module: relax.transform.LegalizeOps({"relax.sigmoid": legalize})(module)


hangs = _calling("sleep", 1000)
dawdles = _calling("sleep", 1)
crashes = _calling("abort")
