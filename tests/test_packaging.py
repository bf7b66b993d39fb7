"""The wheel, built from a copy of the sources, runs away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from packaging.metadata import Metadata

ROOT = Path(__file__).parents[1]


def python(*args, cwd):
    environment = {**os.environ, "NKI_VISION_BACKEND": "emulator"}
    command = [sys.executable, *args]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in ("nki_vision", "golden"):
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=skip)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    author = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "--message", "Sources"]):
        subprocess.run(["git", *words], cwd=source, check=True, capture_output=True)
    return source


@pytest.fixture(scope="module")
def wheel(source):
    """The wheel by way of the sdist, as a release would make it."""
    done = python("-m", "build", "--no-isolation", cwd=source)
    assert done.returncode == 0, done.stdout + done.stderr
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as archive:
        yield archive


@pytest.fixture(scope="module")
def run_installed(wheel, tmp_path_factory):
    """Run code with the wheel, NumPy and ml_dtypes alone: -I -S hide every other package."""
    site = tmp_path_factory.mktemp("site")
    wheel.extractall(site)
    for dependency in (np, ml_dtypes):
        folder = Path(dependency.__file__).parent
        for path in folder.parent.glob(f"{folder.name}*"):
            (site / path.name).symlink_to(path)
    prelude = f"import sys; sys.path.append({str(site)!r})\n"
    return lambda code: python("-I", "-S", "-c", prelude + code, cwd=tmp_path_factory.mktemp("cwd"))


def test_the_wheel_has_one_top_level_name(wheel):
    tops = {name.partition("/")[0] for name in wheel.namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"nki_vision"}


def test_the_wheel_holds_every_source_file(wheel):
    wanted = {
        f"{package}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, package in (("nki_vision", "nki_vision"), ("golden", "nki_vision/golden"))
        for pattern in ("*.py", "*.json", "py.typed")
        for path in (ROOT / folder).rglob(pattern)
    }
    assert {name for name in wheel.namelist() if name.startswith("nki_vision/")} == wanted


def test_both_kernels_run_from_the_wheel_with_no_extra(run_installed):
    done = run_installed("""
import importlib.util
import numpy as np
import nki_vision as nv
from nki_vision.bench import workloads
from nki_vision.testing import baremetal

x = np.random.default_rng(0).random((2, 3, 12, 12), np.float32)
y = nv.interpolate(x, 6, mode="bicubic")
assert np.allclose(y, nv.golden.interpolate(x, 6, mode="bicubic"), atol=1e-5)
dx = baremetal(nv.select_and_scatter_kernel)(x, y)
assert np.allclose(dx, nv.golden.select_and_scatter(x, y), atol=1e-5)
assert workloads.load()
assert not importlib.util.find_spec("golden") and not importlib.util.find_spec("nki")
print(nv.golden.__file__)
""")
    assert done.returncode == 0, done.stderr
    assert not Path(done.stdout.strip()).is_relative_to(ROOT)


def test_an_install_from_git_is_the_wheel_and_runs_the_demo(source, wheel, tmp_path):
    site, flags = tmp_path / "site", ["--no-deps", "--no-index", "--no-build-isolation"]
    url = f"git+{source.as_uri()}"
    done = python("-m", "pip", "install", *flags, "--target", site, url, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for name in wheel.namelist():
        assert not name.startswith("nki_vision/") or (site / name).read_bytes() == wheel.read(name)
    code = f"""
import sys
sys.path.insert(0, {str(site)!r})
import nki_vision.cli
print(nki_vision.golden.__file__)
sys.argv[1:] = ["demo"]
nki_vision.cli.main()
"""
    done = python("-I", "-c", code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.splitlines()[0]).is_relative_to(site)
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_changelog_begins_with_this_version(wheel):
    (newest, *_) = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    assert Path(wheel.filename).name.startswith(f"nki_vision-{newest}-")


def test_the_command_names_its_extra_in_one_line(run_installed):
    done = run_installed("""
from importlib.metadata import entry_points
entry_points(group="console_scripts")["nki-vision"].load()()
""")
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1
    assert "`cli` extra" in done.stderr


def test_the_torch_layer_names_its_extra(run_installed):
    last_line = run_installed("import nki_vision.torch").stderr.splitlines()[-1]
    assert "[torch]" in last_line or "`torch` extra" in last_line


def test_importing_the_package_loads_no_framework_sdk_or_cli_library(tmp_path):
    heavy = {"torch", "nki", "neuronxcc", "click", "rich", "PIL", "matplotlib"}
    for name in heavy:  # Importable, so that even a guarded import would show.
        (tmp_path / f"{name}.py").touch()
    code = (
        f"import sys; sys.path.append({str(ROOT)!r})\n"
        "import nki_vision, nki_vision.testing, nki_vision.bench.workloads; print(*sys.modules)"
    )
    done = python("-c", code, cwd=tmp_path)
    assert "nki_vision" in done.stdout.split(), done.stderr
    assert heavy.isdisjoint(done.stdout.split())


# From `src/helperscripts/n2-manifest.json` in aws-neuron/aws-neuron-sdk: what AWS lists together
# for a chip, in the releases of the SDK from 2.31 on.
XLA = {"torch-neuronx": "2.9.0.2.15.32035"}
SDK_2_31 = {"nki": "0.5.0", "neuronx-cc": "2.26.6360.0", **XLA}
SDK_2_32 = {"nki": "0.6.0", "neuronx-cc": "2.27.5334.0"}
SDK_2_33 = {"nki": "0.7.0", "neuronx-cc": "2.28.7631.0", "nrtpy": "2.35.30"}
NATIVE = {"torch-neuronx": "2.13.3.0"}
PLACEHOLDERS = {"nki": "0.0.1", "neuronx-cc": "1.0.post1", "torch-neuronx": "1.0"}
PUBLISHED = [PLACEHOLDERS, SDK_2_31, SDK_2_32, SDK_2_33, NATIVE, {"torch-neuronx": "2.14.3.0"}]


@pytest.mark.parametrize(
    ("extra", "release"),
    [("neuron", SDK_2_32), ("torch-neuronx", SDK_2_31), ("trn2", SDK_2_33 | NATIVE)],
)
def test_each_install_in_the_manual_can_only_give_one_release_of_the_sdk(wheel, extra, release):
    (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    allowed = {
        each.name: list(each.specifier.filter(s[each.name] for s in PUBLISHED if each.name in s))
        for each in Metadata.from_email(wheel.read(name), validate=False).requires_dist
        if each.marker and each.marker.evaluate({"extra": extra})
    }
    assert allowed == {package: [version] for package, version in release.items()}
    assert f'".[{extra},test]"' in (ROOT / "docs/hardware.md").read_text("utf-8")
