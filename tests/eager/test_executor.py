import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, run_python

import tfcffi as tfc
from tfcffi import errors, ops

M = np.array([[1, 2], [3, 4]], np.float32)
MISFIT = np.ones((3, 2), np.float32)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_ops_run_under_an_executor_that_can_be_entered_again(either_context, asynchronous):
    executor = tfc.Executor(asynchronous=asynchronous)
    for _ in range(2):
        with executor:
            product = tfc.tensor(M) @ M
        assert_same(product + 0, M @ M)
    executor.wait()
    executor.close()
    executor.close()
    with pytest.raises(errors.ClosedError), executor:
        pass


@pytest.mark.parametrize("op", ["MatMul", "BatchMatMul", "AddV2"])
def test_asynchronous_ops_return_before_their_inputs_exist(op):
    with tfc.Context(asynchronous=True) as context:
        queue = ops.FIFOQueueV2([tfc.float32])
        (late,) = ops.QueueDequeueV2(queue, [tfc.float32])
        result = getattr(ops, op)(late, late)
        with tfc.Executor():
            ops.QueueEnqueueV2(queue, [M])
        context.sync()
        assert_same(result, M + M if op == "AddV2" else M @ M)


@pytest.mark.parametrize("first", ["context", "executor"])
def test_context_and_executor_can_go_in_either_order(first):
    owners = {"context": tfc.Context(), "executor": tfc.Executor(asynchronous=True)}
    with owners["context"].as_default(), owners["executor"]:
        product = (tfc.tensor(M) @ M).numpy()
    owners.pop(first).close()
    gc.collect()
    owners.clear()
    gc.collect()
    assert_same(product, M @ M)


def test_dtype_mismatch_fails_in_the_call_itself(either_context):
    with pytest.raises(TypeError, match=r"MatMul: .*float64.*float32"):
        ops.MatMul(tfc.tensor(M), tfc.tensor(M, "float64"))


def test_synchronous_failure_leaves_the_next_op_working(context):
    with pytest.raises(errors.InvalidArgumentError, match=r"MatMul: .*\[2,2\].*\[3,2\]"):
        tfc.tensor(M) @ MISFIT
    assert_same(tfc.tensor(M) @ M, M @ M)


def test_asynchronous_failure_sticks_until_cleared():
    with tfc.Context(asynchronous=True) as context:
        failed = ops.MatMul(M, MISFIT)
        for use in (failed.numpy, context.sync, lambda: ops.MatMul(M, M)):
            with pytest.raises(errors.InvalidArgumentError, match=r"\[2,2\].*\[3,2\]"):
                use()
        assert "InvalidArgumentError" in repr(failed)
        context.clear_error()
        assert_same(ops.MatMul(M, M), M @ M)


@pytest.mark.parametrize("block", [tfc.Context, tfc.Executor])
def test_block_raises_a_failure_only_if_nobody_saw_it(context, block):
    with pytest.raises(errors.InvalidArgumentError), block(asynchronous=True):
        ops.MatMul(M, MISFIT)
    with block(asynchronous=True), pytest.raises(errors.InvalidArgumentError):
        ops.MatMul(M, MISFIT).numpy()


def test_dropped_executors_end_their_threads(context):
    def use():
        with tfc.Executor(asynchronous=True):
            return ops.Neg(1.0)

    kept = [use()]
    threads = len(os.listdir("/proc/self/task"))
    kept += [use() + 1 for _ in range(50)]
    assert len(os.listdir("/proc/self/task")) <= threads + 2


def test_cancellation_ends_a_blocked_op_and_refuses_later_ones(either_context):
    queue, manager = ops.FIFOQueueV2([tfc.float32]), tfc.CancellationManager()
    assert not manager.cancelled
    threading.Timer(0.1, manager.cancel).start()
    with manager:
        with pytest.raises(errors.CancelledError):
            ops.QueueDequeueV2(queue, [tfc.float32])[0].numpy()
        with pytest.raises(errors.CancelledError):
            ops.Neg(1.0)
    assert manager.cancelled
    either_context.clear_error()
    assert float(ops.Neg(1.0)) == -1


def slow_work():
    large = tfc.tensor(np.ones((700, 700), "f4"))
    return large @ large @ large


def test_failure_seen_in_one_block_does_not_hide_the_next(context):
    with tfc.Executor(asynchronous=True), pytest.raises(errors.InvalidArgumentError):
        ops.MatMul(M, MISFIT).numpy()
    with pytest.raises(errors.InvalidArgumentError), tfc.Executor(asynchronous=True):
        ops.MatMul(M, MISFIT)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_nested_executor_does_not_overtake_the_outer_one(context, asynchronous):
    variable = tfc.Variable(0)
    with tfc.Executor(asynchronous=True):
        slow_work()
        variable.assign(1)
        with tfc.Executor(asynchronous):
            variable.assign(variable * 10)
    assert variable.item() == 10


def test_dropped_resource_outlives_its_queued_ops_and_never_aliases(context):
    queue = ops.FIFOQueueV2([tfc.int32])
    with tfc.Executor(asynchronous=True):
        slow_work()
        ops.QueueEnqueueV2(queue, [42])
        size = ops.QueueSizeV2(queue)
        del queue
        with tfc.Executor():
            fresh = ops.FIFOQueueV2([tfc.int32])
    assert (size.item(), ops.QueueSizeV2(fresh).item()) == (1, 0)


def test_a_dropped_executor_finishes_a_function_that_cannot_block(context, monkeypatch):
    monkeypatch.setattr("tfcffi.eager.executor.GRACE_SECONDS", 0.001)
    calls = tfc.Variable(0)

    @tfc.function
    def work(x):
        for _ in range(30):
            x = ops.Tanh(x @ x)
        calls.assign_add((x.min() > 0).astype(tfc.int32))

    executor = tfc.Executor(asynchronous=True)
    with executor:
        for _ in range(5):
            work(tfc.ones((400, 400)))
        executor.pending.abandon(executor.pointer)  # This is what the exit does.
    assert calls.item() == 5


def test_exception_leaves_a_block_whose_op_would_wait_for_ever(context, monkeypatch):
    monkeypatch.setattr("tfcffi.eager.executor.GRACE_SECONDS", 0.1)
    with pytest.raises(KeyError), tfc.Executor(asynchronous=True):
        ops.QueueDequeueV2(ops.FIFOQueueV2([tfc.int32]), [tfc.int32])
        raise KeyError


@pytest.mark.slow
def test_threads_make_and_drop_executors_at_once(context):
    def work(a):
        for _ in range(150):
            with tfc.Executor(asynchronous=True):
                assert (a * 2).item() == 2

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, [tfc.tensor(1)] * 8))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.slow
def test_queue_can_be_dropped_while_its_op_is_being_cancelled():
    code = """
        import contextlib, threading
        for attempt in range(100):
            with tfc.Context(asynchronous=attempt % 2), tfc.CancellationManager() as manager:
                threading.Timer(0.01, manager.cancel).start()
                with contextlib.suppress(tfc.errors.CancelledError):
                    ops.QueueDequeueV2(ops.FIFOQueueV2(["int32"]), ["int32"])[0].numpy()
                tfc.current_context().clear_error()
    """
    assert run_python(code).stderr == ""


def test_what_an_executor_made_takes_the_quick_path_once_it_is_ready(context):
    with tfc.Executor(asynchronous=True):
        variable, tensor = tfc.Variable(1.0), ops.Neg(1.0)
    assert (variable + tensor).item() == 0
    assert not (variable.handle.dispatch_key.pending or tensor.dispatch_key.pending)


@pytest.mark.slow
def test_an_unstage_left_by_ctrl_c_loses_no_item():
    code = """
        import os, pytest, signal, threading
        ops.StageSize([tfc.int32], shared_name="area")
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            ops.Unstage([tfc.int32], shared_name="area")
        for item in (1, 2):
            ops.Stage([item], shared_name="area")
        assert [ops.Unstage([tfc.int32], shared_name="area")[0].item() for _ in "12"] == [1, 2]
    """
    run_python(code, timeout=60)


@pytest.mark.slow
def test_ctrl_c_ends_a_wait_for_the_ops_behind_one_that_has_been_read():
    code = """
        import os, signal, threading, time
        x = tfc.tensor(np.eye(1000, dtype="f4"))
        with tfc.Executor(asynchronous=True):
            results = [x]
            for _ in range(5000):
                results[2:] = [ops.MatMul(results[-1], x)]
            results[1].shape
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            start = time.monotonic()
            try:
                results[-1].shape
            except KeyboardInterrupt:
                os._exit(time.monotonic() - start > 5)
        os._exit(2)
    """
    run_python(code, timeout=60)


def test_executors_that_were_entered_often_do_not_pile_up_threads(context):
    threads = len(os.listdir("/proc/self/task"))
    for _ in range(40):
        executor = tfc.Executor(asynchronous=True)
        for _ in range(2):
            with executor:
                assert ops.Neg(1).item() == -1
    assert len(os.listdir("/proc/self/task")) <= threads + 12
