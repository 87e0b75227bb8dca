"""Spare threads take tasks, and change nothing but the time."""

import threading
from concurrent.futures import CancelledError

import pytest

from pytest_tvm.isolation.machine import Machine
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.isolation.tasks import Task, TaskQueue


@pytest.fixture
def pool(worker, tmp_path, monkeypatch):
    """With two cores, and a spare thread that needs no worker."""
    monkeypatch.setattr("pytest_tvm.isolation.machine.usable_cores", lambda: 2)
    monkeypatch.setattr(Pool, "_hire", lambda self: None)
    pool = Pool(worker, Machine(tmp_path, 1), tmp_path, lambda activity: None)
    threading.Thread(target=pool._queue.serve, daemon=True).start()
    while not pool._queue.has_taker:
        threading.Event().wait(0.001)
    yield pool
    pool.close()


def test_the_first_in_order_wins_though_a_later_one_ends_sooner(pool):
    later_is_done = threading.Event()

    def work(item):
        if item == "slow":
            assert later_is_done.wait(60)
        later_is_done.set()
        return item

    assert pool.first(work, ["slow", "quick", "never"]) == (0, "slow")


def test_it_goes_on_past_those_that_give_nothing(pool):
    assert pool.first(lambda n: n if n % 7 == 0 else None, range(1, 100)) == (6, 7)
    assert pool.first(lambda n: None, range(9)) is None


def test_an_error_comes_to_whoever_asks_for_the_result(pool):
    task = Task(lambda: 1 / 0)
    pool.offer(task)
    task.future.exception(60)
    with pytest.raises(ZeroDivisionError):
        pool.result(task)


def test_a_cancelled_task_never_runs_and_keeps_nobody_waiting(pool):
    task = Task(pytest.fail)
    task.cancel()
    pool.offer(task)
    with pytest.raises(CancelledError):
        pool.result(task)


def test_a_spare_thread_works_only_while_a_core_is_free():
    queue, task = TaskQueue(1), Task(lambda: "done")
    threading.Thread(target=queue.serve, daemon=True).start()
    queue.put(task, is_urgent=False)
    with pytest.raises(TimeoutError):
        task.future.result(0.1)
    with queue.waiting():
        assert task.future.result(60) == "done"
    queue.close()
