import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nki_vision as nv
from nki_vision import runtime
from nki_vision.bench import cases, results, workloads
from nki_vision.cli.shape_flags import FAMILIES
from nki_vision.hardware import TRN1, Target

POOL = "dense_3d-float32-cf-fwd"


def row_of(out, name):
    (line,) = (line for line in out.splitlines() if name in line)
    return line.split()[1:]


def test_a_workload_builds_the_call_that_it_describes():
    fn, (grad, shape), kwargs = workloads.named(
        "2x128x64x46_to_32x24-nearest-float32-cl-bwd"
    ).call()
    assert (fn, grad.shape, shape) == (nv.interpolate_backward, (2, 32, 24, 128), (2, 64, 46, 128))
    assert kwargs == {"size": [32, 24], "mode": "nearest", "data_format": "channels_last"}


def test_workload_names_are_unique_and_all_listed(cli):
    assert len(set(cli("bench --list").out.split())) == len(workloads.load())


def test_filters_narrow_by_name_or_operator(cli):
    assert cli("bench --list -k max_pool3d -k float32-cl").out.split() == [
        "dense_3d-float32-cl-fwd",
        "dense_3d-float32-cl-bwd",
    ]


def test_the_table_shows_the_profile_and_calls_it_modelled(cli):
    done = cli(f"bench -k {POOL}")
    profile = nv.profile(nv.max_pool3d, np.zeros((4, 19, 10, 16, 16), np.float32), 3, 1)
    method, latency, floor, ratio, engine, _, aws = row_of(done.out, POOL)
    assert (latency, floor) == (f"{profile.latency_us:.1f}", f"{profile.floor_us:.1f}")
    assert (method,) == profile.methods
    assert ratio == f"{profile.latency_us / profile.floor_us:.2f}"
    assert profile.busy_us[engine] == max(profile.busy_us.values())
    assert (done.status, float(aws)) == (0, workloads.named(POOL).aws_us)
    assert done.out.startswith("Modelled, not measured: trn1")


def test_each_target_has_its_own_floor_and_aws_figure(cli, monkeypatch):
    def result(target):
        return json.loads(cli(f"bench -k {POOL} --target {target} --json").out)["results"][0]

    trn1, trn2, trn3 = map(result, ("trn1", "trn2", "trn3"))
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    both_cores, listed = result("trn2"), workloads.named(POOL)
    assert trn1["floor_us"] > trn2["floor_us"] > trn3["floor_us"] > both_cores["floor_us"]
    aws = [row["aws_modelled_us"] for row in (trn1, trn2, trn3, both_cores)]
    assert aws == [listed.aws_us, listed.aws_trn2_us, None, None]


@pytest.mark.parametrize("assume_finite", [False, True])
def test_the_json_names_the_methods_of_the_launches_that_were_priced(cli, assume_finite):
    flag = "--assume-finite" if assume_finite else ""
    done = cli(f"bench --shape 2,8,40,40 --size 57 --mode bicubic --step --json b.json {flag}")
    (result,) = json.loads(Path("b.json").read_text())["results"]
    options = {"size": 57, "mode": "bicubic", "assume_finite": assume_finite}
    with runtime.dry_run(Target(TRN1)) as plans:
        resized = nv.interpolate(np.zeros((2, 8, 40, 40), np.float32), **options)
        nv.interpolate_backward(resized, (2, 8, 40, 40), **options)
    assert result["methods"] == [plan.strategy for plan in plans]
    assert result["modelled_us"] == sum(runtime.price(plan).latency_us for plan in plans)
    assert result["assume_finite"] == ("assuming finite" in done.out) == assume_finite


def test_a_step_is_held_against_the_floors_of_both_directions(cli):
    forward, backward, step = (
        json.loads(cli(f"bench --shape 8,64,56,56 --kernel-size 3 {flag} --json").out)["results"][0]
        for flag in ("", "--backward", "--step")
    )
    assert step["floor_us"] == pytest.approx(forward["floor_us"] + backward["floor_us"])
    assert forward["modelled_us"] < step["modelled_us"]
    assert step["modelled_us"] <= forward["modelled_us"] + backward["modelled_us"]


@pytest.mark.parametrize(
    ("flags", "samples"),
    [
        ("grid_sample --shape 2,3,16,20 --other-shape 2,5,7,2 --padding-mode border", 70),
        (
            "ms_deform_attn --shape 1,41,2,8 --other-shape 1,9,2,2,3,2 --other-shape 1,9,2,2,3 "
            "--spatial-shapes 5,7 --spatial-shapes 3,2 --backward",
            108,
        ),
    ],
)
def test_sampling_shows_the_time_of_a_sample(cli, flags, samples):
    done = cli(f"bench --op {flags} --json b.json")
    (result,) = json.loads(Path("b.json").read_text())["results"]
    assert result["ns_per_sample"] == pytest.approx(1000 * result["modelled_us"] / samples)
    assert row_of(done.out, result["name"])[-1] == f"{result['ns_per_sample']:,.1f}"


def test_a_workload_prices_only_the_gradients_that_it_names():
    fn, args, kwargs = workloads.named("rife_warp-float32-cf-bwd").call()
    with runtime.dry_run(Target(TRN1)):
        grad_input, grad_grid = fn(*args, **kwargs)
    assert (grad_input, grad_grid.shape) == (None, (1, 544, 960, 2))


def test_json_plot_and_trace_are_written(cli):
    assert cli(f"bench -k {POOL} --json b.json --plot b.png --trace t.json").status == 0
    document = json.loads(Path("b.json").read_text())
    spans = [e for e in json.loads(Path("t.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert document["version"] == 1
    assert max(span["dur"] for span in spans) == document["results"][0]["modelled_us"]
    with Image.open("b.png") as picture:
        assert (0, 0x72, 0xB2, 255) in [colour for _, colour in picture.getcolors(1 << 16)]


@pytest.mark.parametrize(
    ("flags", "elements"),
    [
        ("--size 10,30 --mode bicubic --antialias", 320 + 300),
        ("--scale-factor 1.5 --backward --layout channels_last", 320 + 24 * 30),
        ("--kernel-size 3 --stride 2 --padding 1 --ceil-mode --backward", 2 * 320 + 9 * 11),
        ("--op avg_pool --kernel-size 2 --backward", 320 + 80),
        ("--op adaptive_avg_pool --output-size 7 --backward", 320 + 49),
    ],
)
def test_one_shape_by_flags(cli, flags, elements):
    (result,) = json.loads(cli(f"bench --shape 2,3,16,20 --dtype float16 {flags} --json").out)[
        "results"
    ]
    assert result["floor_us"] == pytest.approx(14 + 2 * 6 * elements / 272e3)


def as_flags(name, value):
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}={','.join(map(str, row))}" for row in np.atleast_2d(value)]


@pytest.mark.parametrize("name", FAMILIES)
def test_every_operator_can_be_described_by_flags(cli, name):
    case = next(
        case
        for case in cases.examples()
        if case.forward.operator.function == FAMILIES[name].function
    )
    kwargs = {
        key: value for key, value in case.kwargs.items() if key != "padding" or value != "SAME"
    }
    flags = [flag for item in kwargs.items() for flag in as_flags(*item)]
    flags += as_flags("shape", case.shapes[0])
    flags += [flag for shape in case.shapes[1:] for flag in as_flags("other_shape", shape)]
    done = cli(f"bench --op {name} --json", *flags)
    assert done.status == 0, done.err
    (result,) = json.loads(done.out)["results"]
    assert result["kwargs"] == json.loads(json.dumps(kwargs))
    assert result["methods"] == [plan.strategy for plan in case.plans(Target(TRN1))]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-k [/bold]", "'[/bold]'"),
        ("--target trn9", "trn2"),
        ("--size 8", "--size needs --shape"),
        ("--shape 8,8 --size 4", "N,C"),
        ("--shape a,b", "8,64,112,112"),
        ("--shape 1,1,8,8", "size"),
        ("--shape 1,1,8,8 --op max_pool", "needs --kernel-size"),
        ("--shape 1,1,8,8 --kernel-size 2 --antialias", "takes no --antialias"),
        ("--shape 1,1,8,8 --kernel-size 3 --padding 2", "padding"),
        ("--shape 1,1,8,8 --size 4 -k stem", "--filter"),
        ("--shape 1,1,8,8 --size 4 --step --backward", "both directions"),
        ("--shape 1,1,8,8 --size 4 --other-shape 1,2", "--other-shape never"),
        ("--shape 1,1,8,8 --op grid_sample", "once for each of grid"),
        ("--shape 1,1,8,8 --op grid_sample --other-shape 2", "grid"),
        ("--shape 1,1,8,8.5 --size 4", "whole lengths"),
        ("--shape 1,1,8,8 --size 4.5", "size"),
        ("--shape 1,1,8,8 --op select_and_scatter --other-shape 1,1,4,4 --step", "no gradient"),
        ("--trace t.json", "one timeline"),
        ("--plot b.docx", ".png"),
        ("--json nowhere/b.json", "folder does not exist"),
    ],
)
def test_bad_flags_get_one_line(cli, flags, words):
    assert words in cli(f"bench {flags}").refusal()
    assert os.listdir() == []


def test_a_device_is_measured_beside_the_model(cli, fake_sdk):
    sdk = fake_sdk()
    done = cli(f"bench -k {POOL} --iters 11 --json b.json --plot b.svg")
    (result,) = json.loads(Path("b.json").read_text())["results"]
    # The fake device's run i takes 1.25 x modelled + i us.
    p50, p99 = (1.25 * result["modelled_us"] + run for run in (5, 9.9))
    assert result["measured"] == pytest.approx({"p50_us": p50, "p99_us": p99})
    assert row_of(done.out, POOL)[-1] == f"{p50 / result['modelled_us']:.2f}"
    assert "The device against the model" in Path("b.svg").read_text("utf-8")
    assert len(sdk.events("benchmark")) == 1


def test_another_chip_than_the_device_is_only_modelled(cli, fake_sdk):
    sdk = fake_sdk(chip="trn1")
    done = cli(f"bench -k {POOL} --target trn2")
    assert done.out.startswith("Modelled, not measured: trn2")
    assert "nothing is measured" in done.err
    assert sdk.events("benchmark") == []


def test_a_busy_device_stops_the_run_at_once(cli, fake_sdk):
    fake_sdk().occupy()
    done = cli("bench -k dense_3d")
    assert (done.status, done.out) == (1, "")
    assert "NEURON_RT_VISIBLE_CORES" in done.err


def test_a_later_failure_keeps_what_was_measured(cli, fake_sdk, monkeypatch):
    def measure(workload, warmup, iters):
        if workload.direction == "backward":
            raise nv.NeuronError("it did not compile")
        return results.Measured(40, 41)

    fake_sdk()
    monkeypatch.setattr(results, "measure", measure)
    done = cli("bench -k dense_3d-float32-cf")
    assert done.refusal().endswith("dense_3d-float32-cf-bwd: it did not compile")
    assert "41.0" in row_of(done.out, POOL)
    assert "failed" in row_of(done.out, "dense_3d-float32-cf-bwd")


def test_the_manuals_commands_choose_workloads(cli):
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    text = "\n".join(page.read_text("utf-8") for page in pages)
    commands = re.findall(r"nki-vision (bench -[^`#\n]*)", text)
    assert len(commands) > 5
    assert [command for command in commands if cli(command, "--list").status] == []
