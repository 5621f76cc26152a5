import importlib
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

import cellkin as ck
from cellkin import _core
from cellkin._util.cluster import ClusterError
from cellkin._util.executors import map_unordered, prefetch_items
from cellkin._util.resources import resolve_thread_count
from cellkin.reconstruction import registry

OPTIONS = {"method": "nj", "bootstrap": 200}


def iter_outputs(function, tasks, executor):
    return (output for _, output in map_unordered(function, enumerate(tasks), executor))


@pytest.fixture(scope="module")
def recording():
    return ck.simulate.colonies(200, seed=0).recording


@pytest.fixture(scope="module")
def expected(recording):
    return ck.reconstruct(recording, **OPTIONS).trees.to_newick()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(registry, "BOOTSTRAP_CHUNK_SIZE", 16)


@pytest.fixture(scope="module")
def client():
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **cluster_options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_map_unordered_submits_lazily_and_yields_every_output():
    submitted = []
    with ThreadPoolExecutor(1) as pool:
        outputs = iter_outputs(abs, (submitted.append(task) or -task for task in range(5000)), pool)
        first_output = next(outputs)
        assert len(submitted) < 5000
        assert sorted([first_output, *outputs]) == list(range(5000))


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_reconstruct_in_forked_workers_does_not_deadlock(recording, expected):
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        result = pool.submit(ck.reconstruct, recording, **OPTIONS).result(timeout=60)
        assert result.trees.to_newick() == expected
        assert ck.reconstruct(recording, executor=pool, **OPTIONS).trees.to_newick() == expected


def test_reconstruct_after_killed_dask_worker_gives_same_trees(recording, expected, client):
    worker_pids = list(client.run(os.getpid).values())[:1]

    def kill_once(fraction):
        if fraction > 0.1 and worker_pids:
            os.kill(worker_pids.pop(), signal.SIGKILL)

    run = ck.reconstruct(recording, executor=client, progress=kill_once, **OPTIONS)
    assert not worker_pids
    assert run.trees.to_newick() == expected


def test_reconstruct_command_on_scheduler_matches_local_run(recording, client, run_cellkin, tmp_path):
    recording.to_frame().to_csv(tmp_path / "readout.csv", index=False)
    command = ["reconstruct", "readout.csv", "--generations", 3]
    run_cellkin(*command, "--out", "remote", "--scheduler", client.scheduler.address)
    run_cellkin(*command, "--out", "local")
    for name in ("trees.nwk", "colonies.csv"):
        assert (tmp_path / "remote" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()


def test_resolve_thread_count_respects_scheduler_limit(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (resolve_thread_count(None), resolve_thread_count(3)) == (1, 3)


@pytest.fixture
def empty_cluster():
    with LocalCluster(
        host="127.0.0.1", dashboard_address="127.0.0.1:0", n_workers=0, processes=False, protocol="tcp"
    ) as cluster:
        yield cluster


def test_map_without_workers_logs_notice_and_waits(empty_cluster, caplog):
    with Client(empty_cluster, set_as_default=False) as client, ThreadPoolExecutor(1) as pool:
        outputs = pool.submit(list, iter_outputs(abs, [-1, -2], client))
        wait_until(lambda: "has no workers" in caplog.text)
        empty_cluster.scale(1)
        assert sorted(outputs.result(timeout=60)) == [1, 2]
    assert caplog.text.count("has no workers") == 1


def test_map_after_lost_scheduler_raises_cluster_error(empty_cluster):
    client = Client(empty_cluster.scheduler_address, set_as_default=False, timeout=5)
    with client, ThreadPoolExecutor(1) as pool:
        outputs = pool.submit(list, iter_outputs(abs, [-1], client))
        wait_until(lambda: empty_cluster.scheduler.tasks)
        empty_cluster.close()
        with pytest.raises(ClusterError, match="lost the Dask scheduler.*repeat the command to resume"):
            outputs.result(timeout=60)


def test_map_with_other_version_on_worker_raises_cluster_error(client, monkeypatch):
    monkeypatch.setattr(_core, "__version__", "99.0")
    with pytest.raises(ClusterError, match=r"a worker has cellkin .*install cellkin 99\.0"):
        list(iter_outputs(abs, [-1], client))


def test_map_with_absent_module_on_worker_raises_cluster_error(client):
    with pytest.raises(ClusterError, match="a worker cannot import absent_module"):
        list(iter_outputs(importlib.import_module, ["absent_module"], client))


def test_map_after_worker_process_exits_raises_cluster_error():
    with ProcessPoolExecutor(1) as pool, pytest.raises(ClusterError, match="worker process"):
        list(iter_outputs(os._exit, [1], pool))


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_prefetch_items_yields_earlier_items_before_raising():
    items = prefetch_items(1 / divisor for divisor in (1, 2, 0))
    assert [next(items), next(items)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(items)
