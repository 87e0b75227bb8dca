# from tvm.script import ir as I
# from tvm.script import tirx as T
# from tvm.tirx.layout import Axis
# from tvm.script import relax as R

@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def max_pool1d(x: T.Buffer((T.int64(1), T.int64(1), T.int64(5)), "float32"), pool_max: T.Buffer((T.int64(1), T.int64(1), T.int64(2)), "float32")):
        T.func_attr({"tirx.noalias": True})
        # with T.sblock("root"):
        for ax0, ax1, ax2, rv0 in T.grid(T.int64(1), T.int64(1), T.int64(2), T.int64(3)):
            with T.sblock("pool_max"):
                v_ax0, v_ax1, v_ax2, v_rv0 = T.axis.remap("SSSR", [ax0, ax1, ax2, rv0])
                T.reads(x[v_ax0, v_ax1, v_ax2 * T.int64(2) + v_rv0])
                T.writes(pool_max[v_ax0, v_ax1, v_ax2])
                T.sblock_attr({"schedule_rule": "meta_schedule.pool_max"})
                with T.init():
                    pool_max[v_ax0, v_ax1, v_ax2] = T.float32(-340282346638528859811704183484516925440.0)
                pool_max[v_ax0, v_ax1, v_ax2] = T.max(pool_max[v_ax0, v_ax1, v_ax2], x[v_ax0, v_ax1, v_ax2 * T.int64(2) + v_rv0])

    @R.function
    def main(x: R.Tensor((1, 1, 5), dtype="float32")) -> R.Tensor((1, 1, 2), dtype="float32"):
        R.func_attr({"num_input": 1, "relax.force_pure": True})
        cls = Module
        shape_heap: R.Any = R.null_value()
        R.call_packed("vm.builtin.check_tensor_info", x, 3, R.dtype("float32"), R.str("ErrorContext(fn=main, loc=param[0], param=x, annotation=R.Tensor((1, 1, 5), dtype=\"float32\")) "), ty_args=(R.Tuple,))
        R.call_packed("vm.builtin.match_shape", x, shape_heap, 3, 0, 1, 0, 1, 0, 5, R.str("ErrorContext(fn=main, loc=param[0], param=x, annotation=R.Tensor((1, 1, 5), dtype=\"float32\")) "), ty_args=(R.Tuple,))
        storage: R.Any = R.vm.alloc_storage(R.shape([8]), 0, R.dtype("uint8"), R.str("global"))
        alloc: R.Tensor((1, 1, 2), dtype="float32") = R.vm.alloc_tensor(storage, 0, R.shape([1, 1, 2]), R.dtype("float32"), 0)
        R.vm.kill_object(storage)
        cls.max_pool1d(x, alloc)
        return alloc