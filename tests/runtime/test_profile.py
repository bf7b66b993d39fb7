"""nv.profile."""

import json
import tracemalloc

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.runtime import host
from tests.runtime.calls import IMAGE, assert_pooled, pool


@pytest.mark.parametrize(("target", "bytes_per_us"), [("trn1", 272e3), ("trn3", 528e3)])
def test_the_floor_counts_arguments_and_results_and_no_tables(target, bytes_per_us):
    profile = nv.profile(nv.interpolate, IMAGE, size=(19, 7), mode="bicubic", target=target)
    assert profile.floor_us == pytest.approx(14 + 4 * 6 * (80 + 19 * 7) / bytes_per_us)
    assert profile.latency_us > 10 + max(profile.busy_us.values())
    assert profile.busy_us.keys() == {"dma", "tensor", "vector", "scalar", "gpsimd"}


def test_launches_are_summed():
    once, twice = nv.profile(pool), nv.profile(lambda: (pool(), pool()))
    assert twice.latency_us == pytest.approx(2 * once.latency_us)
    assert twice.floor_us == pytest.approx(2 * once.floor_us)
    assert twice.instructions == 2 * once.instructions > 0
    assert twice.busy_us["dma"] == pytest.approx(2 * once.busy_us["dma"])


def test_an_empty_batch_costs_nothing():
    assert nv.profile(pool, IMAGE[:0]).latency_us == 0


@pytest.mark.parametrize("backend", ["simulator", "device", "misspelt"])
def test_it_needs_no_backend(monkeypatch, backend):
    expected = nv.profile(pool)
    monkeypatch.setenv(host.BACKEND, backend)
    monkeypatch.setenv(host.TARGET, "trn3")
    assert nv.profile(pool) == expected


def test_it_neither_copies_nor_computes():
    strided = np.broadcast_to(np.float32(1), (2, 64, 256, 256))
    results = []
    tracemalloc.start()
    try:
        nv.profile(lambda: results.append(nv.max_pool2d(strided, 8)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < strided.nbytes / 4
    assert results[0].shape == (2, 64, 32, 32)
    assert not results[0].any()


def test_two_cores_apply_from_trn2_and_both_count_in_the_floor(monkeypatch):
    batch = np.zeros((8, 64, 64, 64), np.float32)
    trn1, one = nv.profile(pool, batch), nv.profile(pool, batch, target="trn2")
    monkeypatch.setenv(host.CORES, "2")
    two = nv.profile(pool, batch, target="trn2")
    assert (one.cores, two.cores) == (1, 2)
    assert two.floor_us - 14 == pytest.approx((one.floor_us - 14) / 2)
    assert two.latency_us < one.latency_us
    assert nv.profile(pool, batch) == trn1


def test_a_hosts_own_chip_is_priced_as_it_would_run(fake_sdk):
    fake_sdk(chip="trn2")
    assert [nv.profile(pool, target=chip).cores for chip in ("trn1", "trn2", "trn3")] == [1, 2, 1]


def test_a_failed_profile_leaves_calls_working():
    with pytest.raises(ValueError, match=r"target='gpu'.*trn1"):
        nv.profile(pool, target="gpu")
    with pytest.raises(TypeError):
        nv.profile(pool, IMAGE.astype(np.float64), target="trn2")
    with runtime.recording() as plans:
        nv.profile(pool)
        assert_pooled(pool())
    assert [plan.target.chip.name for plan in plans] == ["trn1"]


def test_the_trace_lays_launches_end_to_end(tmp_path):
    profile = nv.profile(lambda: pool(pool()))
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    spans = {
        name: [(e["ts"], e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == track]
        for name, track in tracks.items()
    }
    first, second = spans.pop("launch")
    assert (first[0], second[0], sum(second)) == pytest.approx((0, first[1], profile.latency_us))
    assert sum(map(len, spans.values())) == profile.instructions
    assert sum(duration for _, duration in spans["dma"]) == pytest.approx(profile.busy_us["dma"])
    assert second[0] + 10 <= max(spans["dma"])[0] < profile.latency_us
