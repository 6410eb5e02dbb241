"""Each runs in a process of its own, whose workers end with it."""

import textwrap

import pytest
from support import run_python

from tfcffi.capi.library import release

pytestmark = pytest.mark.slow

SETUP = """
import faulthandler, os, signal, threading, time, pytest
from tfcffi.cluster.listening import reserve
from tfcffi.errors import Error, UnavailableError

faulthandler.dump_traceback_later(60, exit=True)
cluster = tfc.LocalCluster(2)
context = tfc.Context(asynchronous={asynchronous}).__enter__()
context.connect(cluster, timeout={timeout})

def square(task):
    with tfc.device(cluster.tasks[task]):
        return ops.Square(tfc.tensor([3.0]))

def later(pid, number, seconds=0.2):
    threading.Timer(seconds, os.kill, [pid, number]).start()

def fails(action, error=UnavailableError, match="task:1 at 127.0.0.1", within=30):
    start = time.monotonic()
    with pytest.raises(error, match=match):
        action()
    assert time.monotonic() - start < within
    if context.asynchronous:
        try:
            context.sync()
        except Error:
            context.clear_error()
"""
either = pytest.mark.parametrize("asynchronous", [False, True])


def scenario(code, asynchronous=False, timeout=1.5):
    setup = SETUP.format(asynchronous=asynchronous, timeout=timeout)
    printed = run_python(setup + textwrap.dedent(code), timeout=90).stderr
    # Before 2.20 the runtime's servers log whatever the level is.
    assert "Traceback" not in printed if release() < (2, 20) else printed == ""


def test_an_absent_worker_is_named_and_a_later_connect_works():
    scenario("""
        closed = reserve()
        members = {"worker": [cluster.addresses[0], f"127.0.0.1:{closed.getsockname()[1]}"]}
        for each in (context, tfc.Context()):
            fails(lambda: each.connect(members, timeout=0.3))
            each.connect(cluster)
            with each.as_default():
                assert square(1).item() == 9
        later(os.getpid(), signal.SIGINT)
        fails(lambda: context.connect(members, timeout=50), KeyboardInterrupt, None)
    """)


@either
def test_work_goes_on_after_a_worker_is_killed_and_replaced(asynchronous):
    code = """
        kept, lost = (tfc.Variable(1.0, device=task) for task in cluster.tasks)
        both = tfc.ParallelDevice(cluster.tasks)

        def train():
            while True:
                both.gather(both.all_reduce(both.pack([1.0, 2.0]))).numpy()

        later(cluster.pids[1], signal.SIGKILL)
        fails(train)
        fails(lambda: square(1).numpy())
        assert context.is_alive(cluster.tasks[0]) and not context.is_alive(cluster.tasks[1])
        cluster.restart(1)
        context.connect(cluster, timeout=10)
        assert both.gather(both.all_reduce(both.pack([1.0, 2.0]))).tolist() == [3, 3]
        assert kept.item() == 1
        fails(lost.numpy, Error, None)
        assert square(1).item() == 9
    """
    scenario(code, asynchronous)


@either
def test_every_kind_of_wait_for_a_dead_worker_ends(asynchronous):
    code = """
        os.kill(cluster.pids[1], signal.SIGKILL)
        time.sleep(0.1)
        with tfc.device(cluster.tasks[1]):
            fails(lambda: ops.Where([True]).shape)
            fails(lambda: tfc.function(lambda: ops.RandomUniform([], tfc.float32))().item())
        fails(lambda: (square(1), context.sync()))
        fails(lambda: square(1))
        context.connect({"worker": cluster.addresses[:1]})
        assert square(0).item() == 9
    """
    scenario(code, asynchronous, timeout=0.7)


@either
def test_a_frozen_worker_times_out_and_works_again_once_thawed(asynchronous):
    code = """
        assert square(1).item() == 9
        os.kill(cluster.pids[1], signal.SIGSTOP)
        time.sleep(0.1)
        fails(lambda: square(1).numpy(), match="task:1 .* within 1 s")
        assert square(0).item() == 9
        os.kill(cluster.pids[1], signal.SIGCONT)
        context.connect(cluster, timeout=5)
        assert square(1).item() == 9
    """
    scenario(code, asynchronous, timeout=1)


def test_a_slow_op_on_a_healthy_worker_is_left_alone_and_can_be_interrupted():
    code = """
        with tfc.device(cluster.tasks[0]):
            queue = ops.FIFOQueueV2([tfc.float32])

        def take(queue):
            return ops.QueueDequeueV2(queue, [tfc.float32])[0].item()

        later(os.getpid(), signal.SIGINT)
        fails(lambda: take(queue), KeyboardInterrupt, None)
        threading.Timer(2, ops.QueueEnqueueV2, [queue, [5.0]]).start()
        assert take(queue) == 5
    """
    scenario(code, timeout=1)


def test_ctrl_c_stops_an_endless_loop_on_a_worker():
    code = """
        with tfc.device(cluster.tasks[0]):
            steps = tfc.Variable(0, dtype=tfc.int64)

        @tfc.function
        def endless():
            return tfc.while_loop(lambda i: i >= 0, lambda i: steps.assign_add(1).read() * 0, start)

        def placed():
            with tfc.device(cluster.tasks[0]):
                return endless()

        start = np.int64(0)
        for run in (placed, endless):
            later(os.getpid(), signal.SIGINT, 2)
            fails(lambda: run().item(), KeyboardInterrupt, None)
            assert square(0).item() == 9
            while steps.item() != steps.item():  # The worker stops a moment after the client.
                pass
            stopped_at = steps.item()
            time.sleep(0.2)
            assert steps.item() == stopped_at
    """
    scenario(code, timeout=20)


@either
def test_a_dequeue_that_ctrl_c_ends_takes_nothing(asynchronous):
    code = """
        queues = []
        for task in cluster.tasks:
            with tfc.device(task):
                queues.append(ops.FIFOQueueV2([tfc.float32]))

        def take(queue):
            return ops.QueueDequeueV2(queue, [tfc.float32])[0]

        def unqueued(function):
            with tfc.Executor():
                return function(queues[0])

        @tfc.function
        def spread():
            with tfc.device(cluster.tasks[1]):
                return take(queues[1])

        for queue, wait in [
            (queues[0], lambda: unqueued(take)),
            (queues[0], lambda: unqueued(tfc.function(take))),
            (queues[1], spread),
        ]:
            later(os.getpid(), signal.SIGINT, 0.5)
            fails(lambda: wait().item(), KeyboardInterrupt, None)
            ops.QueueEnqueueV2(queue, [5.0])
            assert ops.QueueSizeV2(queue).item() == 1 and wait().item() == 5
    """
    scenario(code, asynchronous, timeout=20)


@either
def test_a_queued_dequeue_returns_before_its_item_is_sent(asynchronous):
    code = """
        def take(queue):
            return ops.QueueDequeueV2(queue, [tfc.float32])[0]

        for function in take, tfc.function(take):
            with context.executor or tfc.Executor(asynchronous=True):
                with tfc.device(cluster.tasks[0]):
                    queue = ops.FIFOQueueV2([tfc.float32])
                first, second = function(queue), take(queue)
                total = first * 10 + second
                with tfc.Executor():
                    for item in 4.0, 2.0:
                        ops.QueueEnqueueV2(queue, [item])
                assert total.item() == 42
    """
    scenario(code, asynchronous, timeout=20)


SLOW = """
        @tfc.function
        def spin(seconds):
            due = ops.Timestamp() + seconds.astype(tfc.float64)
            return tfc.while_loop(lambda now: now < due, lambda _: ops.Timestamp(), due - due)

        def slow():
            with tfc.device(cluster.tasks[0]):
                assert spin(tfc.tensor(1.5)).item() > 0
                context.sync()

        x = square(1)
        with tfc.device(cluster.tasks[0]):
            assert (-x).item() == -9
        time.sleep(0.1)
"""


@either
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
def test_a_task_that_is_down_fails_only_the_waits_that_need_it(asynchronous, fault):
    code = f"""
        later(cluster.pids[1], signal.{fault}, 0.1)
        slow()
        for _ in range(2):
            fails(lambda: square(1).numpy())
        slow()
        with tfc.device(cluster.tasks[0]):
            fails(lambda: ops.Neg(x).numpy())
        fails(lambda: x.to(cluster.tasks[0]).numpy())
        assert square(0).item() == 9
    """
    scenario(SLOW + code, asynchronous, timeout=0.6)


@pytest.mark.parametrize(
    ("asynchronous", "read"),
    [(False, "step(first).numpy()"), (True, "(step(first), (-first).numpy())")],
    ids=["its own result", "queued behind it"],
)
def test_a_read_from_a_healthy_task_ends_when_its_collective_needs_a_frozen_one(asynchronous, read):
    code = f"""
        both = tfc.ParallelDevice(cluster.tasks)
        step = tfc.function(lambda x: ops.CollectiveReduceV2(x, 2, 1, 1, [], "Add", "Id"))
        x = both.pack([1.0, 2.0])
        assert both.gather(step(x)).tolist() == [3, 3]
        [first, _] = both.unpack(x)
        os.kill(cluster.pids[1], signal.SIGSTOP)
        with tfc.device(cluster.tasks[0]):
            fails(lambda: {read})
    """
    scenario(code, asynchronous, timeout=0.6)


def test_cutting_off_a_frozen_worker_spares_the_programs_own_sockets():
    code = """
        import socket
        host, port = cluster.addresses[1].split(":")
        server = socket.create_server((host, 0))
        own = [socket.create_connection(peer) for peer in [(host, int(port)), server.getsockname()]]
        for connection in own:  # asyncio and most HTTP clients set the first of these options.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        assert square(1).item() == 9
        os.kill(cluster.pids[1], signal.SIGSTOP)
        time.sleep(0.1)
        fails(lambda: square(1).numpy())
        for connection in own:
            assert os.get_blocking(connection.fileno()) and connection.send(b"P") == 1
        assert server.accept()[0].recv(1) == b"P"
    """
    scenario(code, timeout=0.6)


@either
def test_ctrl_c_ends_a_wait_for_a_frozen_worker(asynchronous):
    code = """
        assert square(0).item() == square(1).item()
        os.kill(cluster.pids[1], signal.SIGSTOP)
        time.sleep(0.1)
        later(os.getpid(), signal.SIGINT)
        fails(lambda: square(1).numpy(), KeyboardInterrupt, None)
        assert square(0).item() == 9
    """
    scenario(code, asynchronous, timeout=50)


@either
def test_exit_does_not_wait_for_ever_for_a_frozen_worker(asynchronous):
    scenario("os.kill(cluster.pids[1], signal.SIGSTOP); x = square(1)", asynchronous, timeout=0.5)


def test_a_failing_remote_component_cancels_the_other():
    scenario("""
        both = tfc.ParallelDevice(cluster.tasks)

        @tfc.function
        def step(flag):
            ops.Assert(flag, ["bad flag"])
            return both.all_reduce(flag.astype(tfc.float32))

        assert both.gather(step(both.pack([True, True]))).tolist() == [2, 2]
        fails(lambda: step(both.pack([True, False])), ValueError, "bad flag")
        assert square(0).item() == 9
    """)


def test_using_the_result_of_a_failing_op_elsewhere_raises_its_error():
    scenario("""
        def on(task, op, *inputs):
            with tfc.device(cluster.tasks[task]):
                return op(*inputs)

        local, nan = tfc.Variable([0.0]), on(0, tfc.tensor, [np.nan])
        elsewhere = ops.Neg, lambda x: on(1, ops.Neg, x), lambda x: x.to("CPU:0"), local.assign
        for use, rounds in [*((each, 3) for each in elsewhere), (lambda x: x, 30)]:
            for pause in [0, 0.0003, 0.002] * rounds:
                # The runtime infers the shape of only one of these results.
                for op, *inputs in (ops.GatherV2, [1.0], [7], 0), (ops.CheckNumerics, nan, "7"):
                    with pytest.raises(ValueError, match="7 is not in|7 : Tensor had NaN"):
                        failing = on(0, op, *inputs)
                        time.sleep(pause)
                        use(failing).numpy()
    """)


def test_ctrl_c_cancels_or_leaves_a_session_on_a_worker():
    scenario("""
        with tfc.Graph().as_default() as graph:
            queue = ops.FIFOQueueV2([tfc.int32])
            put, taken = ops.QueueEnqueueV2(queue, [5]), ops.QueueDequeueV2(queue, [tfc.int32])
        used, fresh = (tfc.Session(graph, target=f"grpc://{cluster.addresses[0]}") for _ in "12")

        def interrupt(action):
            later(os.getpid(), signal.SIGINT, 0.3)
            fails(action, KeyboardInterrupt, None)

        interrupt(lambda: used.run(taken))
        used.run(put)
        assert used.run(taken, timeout=20) == [5]
        os.kill(cluster.pids[0], signal.SIGSTOP)
        for action in (lambda: fresh.run(taken), used.devices, used.close):
            interrupt(action)
    """)
