"""Pipelines with faults put in on purpose. They run in the worker."""

import ctypes
import math
import os
import signal
import time

import numpy as np
import tvm
from tvm import relax


def rewriting(name, rewrite):
    """A pass that gives each call, with main's parameters, to `rewrite`."""

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            changed = rewrite(getattr(call.op, "name", ""), call, self.parameters)
            return call if changed is None else changed

    @tvm.transform.module_pass(opt_level=0, name=name)
    def apply(module, _context):
        rewriter = Rewriter(module)
        rewriter.parameters = list(module["main"].params)
        module = module.clone()
        module["main"] = rewriter.visit_expr(module["main"])
        return module

    return apply


def _tanh_for_erf(op, call, _):
    if op != "relax.erf":
        return None
    x = call.args[0] * relax.const(math.sqrt(2), "float32")
    inner = x + x * x * x * relax.const(0.044715, "float32")
    return relax.op.tanh(inner * relax.const(math.sqrt(2 / math.pi), "float32"))


def _other_epsilon(op, call, _):
    if op == "relax.nn.layer_norm":
        epsilon = 1e-5 if call.attrs.epsilon < 1e-6 else 1e-6
        return relax.op.nn.layer_norm(*call.args, axes=call.attrs.axes, epsilon=epsilon)
    data = getattr(call.args[1], "value", None) if op == "relax.add" else None
    if hasattr(data, "numpy") and data.shape == () and 0 < data.numpy() < 1e-11:
        return call.args[0] + relax.const(1e-5, "float32")
    return None


def _shifted_padding(op, call, _):
    if op != "relax.nn.conv2d" or list(call.attrs.padding) != [1, 1, 1, 1]:
        return None
    return relax.op.nn.conv2d(*call.args, strides=list(call.attrs.strides), padding=[0, 0, 2, 2])


def _ignored_mask(_op, call, parameters):
    if len(parameters) < 2 or not call.args or not call.args[0].same_as(parameters[1]):
        return None
    return relax.Call(call.op, [relax.op.ones_like(parameters[1]), *call.args[1:]], call.attrs)


def _sign_for_erf(op, call, _):
    """x * (1 + sign(x)) / 2 is ReLU, where x * (1 + erf(x / sqrt(2))) / 2 is GELU."""
    if op == "relax.nn.gelu":
        return relax.op.nn.relu(call.args[0])
    return relax.op.sign(call.args[0]) if op == "relax.erf" else None


def _other_softmax_axis(op, call, _):
    return relax.op.nn.softmax(call.args[0], axis=-2) if op == "relax.nn.softmax" else None


def _stretching(factor, dtype, ops=("matmul",)):
    def stretch(op, call, _):
        return call * relax.const(factor, dtype) if op.rpartition(".")[2] in ops else None

    return rewriting("Stretched", stretch)


def wrongly_fused(module, factor=1.01):
    """Spoils a Tanh, but as a fusion would: only if nothing else needs its input."""
    body = module["main"].body
    bindings = [each for block in body.blocks for each in block.bindings]
    returned = getattr(bindings[-1].value, "fields", [])

    def fuse(op, call, _):
        is_inner = op == "relax.tanh" and not any(call.args[0].same_as(v) for v in returned)
        return call * relax.const(factor, "float32") if is_inner else None

    return rewriting("WronglyFused", fuse)(module)


def slightly_wrongly_fused(module):
    return wrongly_fused(module, 1.002)


def _narrow_range(op, call, _):
    return relax.op.clip(call, -127, 127) if op == "relax.quantize" else None


narrow_range = rewriting("NarrowRange", _narrow_range)


def _no_mean(op, call, _):
    if op != "relax.nn.layer_norm":
        return None
    x, scale, bias = call.args
    return relax.op.nn.rms_norm(x, scale, axes=[-1], epsilon=1e-5) + bias


def _drop_tail(op, call, _):
    """Skips the last 8 of 1024 terms, as a wrong vector tail would."""
    keep = relax.const((np.arange(1024) < 1016).astype("float16"))
    return relax.op.matmul(call.args[0] * keep, call.args[1]) if op == "relax.matmul" else None


def _via_half(op, call, _):
    if op not in ("relax.matmul", "relax.nn.conv2d"):
        return None
    rounded = [relax.op.astype(relax.op.astype(each, "float16"), "float32") for each in call.args]
    return relax.Call(call.op, rounded, call.attrs)


no_mean = rewriting("NoMean", _no_mean)
drop_tail = rewriting("DropTail", _drop_tail)
via_half = rewriting("ViaHalf", _via_half)


def raises_for_a_named_cpu(module):
    if "mcpu" in tvm.target.Target.current().attrs:
        raise ValueError("not for this CPU")
    return module


def sorts(module):
    return relax.backend.DispatchSortScan()(module)


def always_raises(module):
    raise ValueError("not written yet")


stretched_half = _stretching(1.05, "float16")
stretched_single = _stretching(1.0002, "float32")
stretched_functions = _stretching(1.03, "float16", ("softmax", "layer_norm", "sigmoid"))
stretched_sum = _stretching(1.001, "float32")
relu_for_gelu = rewriting("ReluForGelu", _sign_for_erf)
other_softmax_axis = rewriting("OtherSoftmaxAxis", _other_softmax_axis)
tanh_gelu = rewriting("TanhGelu", _tanh_for_erf)
other_epsilon = rewriting("OtherEpsilon", _other_epsilon)
shifted_padding = rewriting("ShiftedPadding", _shifted_padding)
ignored_mask = rewriting("IgnoredMask", _ignored_mask)


def tanh_gelu_among_others(module):
    transform = relax.transform
    passes = [transform.CanonicalizeBindings(), transform.DeadCodeElimination(), tanh_gelu]
    return tvm.transform.Sequential([*passes, transform.LegalizeOps()])(module)


def fused_with_few_outputs(module):
    """Erf is a little wrong, and neither fusion nor more outputs let inner values be seen."""
    assert str(module["main"].script()).partition("->")[2].partition("\n")[0].count("Tensor") <= 2
    shy = relax.const(0.99, "float32")
    wrong = rewriting("Shy", lambda op, call, _: call * shy if op == "relax.erf" else None)
    return relax.get_pipeline("zero")(wrong(module))


def unchanged(module):
    return module


def _on_sigmoid(name, misbehave):
    return rewriting(name, lambda op, *_: misbehave() if op == "relax.sigmoid" else None)


def _allocate_forever():
    hoard = []
    while True:
        hoard.append(b"x" * 20_000_000)


def _raise():
    raise ValueError("cannot lower this")


segfaults = _on_sigmoid("Segfaults", lambda: ctypes.string_at(0))
divides_by_zero = _on_sigmoid("DividesByZero", lambda: os.kill(os.getpid(), signal.SIGFPE))
illegal = _on_sigmoid("Illegal", lambda: os.kill(os.getpid(), signal.SIGILL))
hangs = _on_sigmoid("Hangs", lambda: time.sleep(3600))
hoards = _on_sigmoid("Hoards", _allocate_forever)
raises = _on_sigmoid("Raises", _raise)

_poisoned = []


def poisons_the_next(module):
    """Passes, but makes the next case in the same process fail."""
    if _poisoned:
        raise RuntimeError("left over from an earlier case")
    _poisoned.append(True)
    return module


def lists_the_stock_passes(module):
    """The names come back as that of a pass."""
    names = " ".join(name for name in dir(relax.transform) if name[0].isupper())
    return rewriting(names, lambda *_: None)(module)


@tvm.transform.module_pass(opt_level=0, name="OpensAGap")
def _opens_a_gap(module, _context):
    """Until the gap is closed, the module cannot be run, since main takes one more argument."""
    main, module = module["main"], module.clone()
    spare = relax.utils.copy_with_new_vars(main).params[0]
    module["main"] = relax.Function([*main.params, spare], main.body, attrs=main.attrs)
    return module


@tvm.transform.module_pass(opt_level=0, name="ClosesTheGap")
def _closes_the_gap(module, _context):
    main, module = module["main"], module.clone()
    module["main"] = relax.Function(list(main.params)[:-1], main.body, attrs=main.attrs)
    return module


def wrong_behind_a_gap(module):
    return _closes_the_gap(tanh_gelu(_opens_a_gap(module)))


def wrong_after_a_gap(module):
    return tanh_gelu(_closes_the_gap(_opens_a_gap(module)))
