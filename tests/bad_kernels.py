"""Pipelines that put a call to the C library into Sigmoid's kernel, wherever that runs."""

import tvm
from tvm import relax, te, topi


def _extern(x, body):
    """With buffers of its own: those that TVM 0.25 would make have an offset that nothing gives."""
    given, made = (tvm.tirx.decl_buffer(x.shape, str(x.dtype)) for _ in range(2))
    return te.extern(x.shape, [x], body, in_buffers=[given], out_buffers=[made])


def _calling(function, *arguments):
    def kernel(x):
        def call(inputs, outputs):
            return tvm.tirx.call_extern("int32", function, *arguments)

        return _extern(x, call)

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


def crashes_when_run_again(module):
    """Sigmoid's kernel sets a variable of the process, and aborts if it finds that set."""

    def legalize(builder, call):
        def kernel(x):
            def body(inputs, outputs):
                tirx = tvm.tirx
                is_again = tirx.call_extern("int64", "getenv", "HAS_RUN") != 0
                first = tirx.call_extern("int32", "setenv", "HAS_RUN", "1", 1)
                return tirx.if_then_else(is_again, tirx.call_extern("int32", "abort"), first)

            unused, y = _extern(x, body), topi.sigmoid(x)
            return te.compute(x.shape, lambda *i: te.if_then_else(y[i] > 2, unused[i], y[i]))

        return builder.call_te(kernel, call.args[0])

    return relax.transform.LegalizeOps({"relax.sigmoid": legalize})(module)
