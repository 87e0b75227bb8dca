"""Eight faults in wrappers round TVM's passes. Each needs its pass's pattern, and more."""

import tvm
import tvm_ffi
from tvm import relax


def name_of(value):
    return getattr(getattr(value, "op", None), "name", "").removeprefix("relax.")


def shape_of(value):
    shape = (getattr(value, "ty", None) or value.struct_info).shape
    return [str(size) for size in getattr(shape, "values", [])]


def rewritten(module, fault):
    """`fault` gets each call, a way to look a variable up, and the calls before it."""

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            changed = fault(call, self.made_by, earlier)
            earlier.append(call)
            return call if changed is None else changed

        def made_by(self, value):
            return self.lookup_binding(value) if isinstance(value, relax.Var) else None

    module, earlier = module.clone(), []
    module["main"] = Rewriter(module).visit_expr(module["main"])
    return module


def takes_an_equal_rank_for_an_equal_shape(call, made_by, _):
    if name_of(call) == "reshape" and name_of(inner := made_by(call.args[0])) == "reshape":
        first = inner.args[0]
        return first if len(shape_of(first)) == len(call.args[1].values) else None
    return None


def assumes_the_usual_epsilon(call, made_by, _):
    if name_of(call) == "nn.batch_norm" and name_of(made_by(call.args[0])) == "nn.conv2d":
        attributes = call.attrs
        return relax.op.nn.batch_norm(*call.args, attributes.axis, training=attributes.training)
    return None


def assumes_the_last_axis(call, *_):
    return relax.op.nn.softmax(call.args[0]) if name_of(call) == "nn.softmax" else None


def does_not_transpose_a_square(call, made_by, _):
    if name_of(call) == "matmul" and name_of(inner := made_by(call.args[1])) == "permute_dims":
        shape = shape_of(inner.args[0])
        if len(shape) == 2 and shape[0] == shape[1]:
            return relax.op.matmul(call.args[0], inner.args[0])
    return None


def ignores_attributes(call, _, earlier):
    def is_alike(other):
        is_same = len(other.args) == len(call.args) and other.op.same_as(call.op)
        return is_same and all(a.same_as(b) for a, b in zip(other.args, call.args, strict=True))

    return next(filter(is_alike, earlier), None)


def reverses_three_dimensional_parts(call, made_by, _):
    if name_of(call) == "concat":
        parts = list((made_by(call.args[0]) or call.args[0]).fields)
        if len(shape_of(parts[0])) == 3:
            return relax.op.concat(parts[::-1], call.attrs.axis)
    return None


def swaps_top_and_bottom(call, *_):
    if name_of(call) != "nn.conv2d":
        return None
    it, (top, left, bottom, right) = call.attrs, call.attrs.padding
    settings = it.strides, [bottom, left, top, right], it.dilation, it.groups
    return relax.op.nn.conv2d(*call.args, *settings, it.data_layout, it.kernel_layout)


def clips_large_indices(call, made_by, _):
    if name_of(call) == "take" and name_of(made_by(call.args[0])) == "matmul":
        return relax.op.take(call.args[0], relax.op.clip(call.args[1], 0, 2), call.attrs.axis)
    return None


#: The first are made before the pass runs. The others, only where it has changed the module.
BEFORE = {
    "RemoveRedundantReshape": takes_an_equal_rank_for_an_equal_shape,
    "FoldBatchnormToConv2D": assumes_the_usual_epsilon,
    "FastMathTransform": assumes_the_last_axis,
    "FuseTransposeMatmul": does_not_transpose_a_square,
    "EliminateCommonSubexpr": ignores_attributes,
}
AFTER = {
    "ReorderPermuteDimsAfterConcat": reverses_three_dimensional_parts,
    "ConvertLayout": swaps_top_and_bottom,
    "ReorderTakeAfterMatmul": clips_large_indices,
}


def plant(name):
    real = getattr(relax.transform, name)

    def make(*arguments):
        @tvm.transform.module_pass(opt_level=0, name=name)
        def apply(module, _context):
            if name in BEFORE:
                return real(*arguments)(rewritten(module, BEFORE[name]))
            result = real(*arguments)(module.clone())
            is_same = tvm_ffi.structural_equal(module, result)
            return result if is_same else rewritten(result, AFTER[name])

        return apply

    setattr(relax.transform, name, make)


for each in BEFORE | AFTER:
    plant(each)
