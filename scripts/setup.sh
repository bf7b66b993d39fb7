# Sourced by scripts/demo, scripts/test and .ci/run. Installs this checkout into the active
# environment, or else into .venv, and sets $root and $python.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

fail() {
    echo "nki-vision set-up: $*" >&2
    exit 1
}

# Whether the environment has a distribution. -I keeps the current directory out of the search.
has() {
    "$python" -I -c 'import importlib.metadata as m, sys; m.version(sys.argv[1])' "$1" 2>/dev/null
}

# Pins for the SDK, PyTorch and the array libraries that they were built against.
pins() {
    "$python" -I - <<'EOF'
import importlib.metadata
import re

found = {}
for each in importlib.metadata.distributions():
    found.setdefault(each.name or "", each.version)
kept = [name for name in found if re.search(r"^nki$|neuron|^torch", name, re.I)]
if kept:
    kept += [name for name in found if re.fullmatch(r"numpy|ml.dtypes", name, re.I)]
for name in kept:
    print(f"{name}=={found[name]}")
EOF
}

# pip install, held to the pins: it fails rather than replace any of them.
pip_install() {
    echo "Installing ${*: -1} into $prefix" >&2
    has pip || "$python" -m ensurepip >/dev/null
    local constraints status=0
    constraints=$(mktemp)
    pins >"$constraints"
    "$python" -m pip install --quiet --constraint "$constraints" "$@" >&2 || status=$?
    rm -f "$constraints"
    [ "$status" = 0 ] || fail "pip could not install ${*: -1} into $prefix; its reason is above."
}

install_torch() {
    has torch || pip_install torch==2.13.0 # the release whose results we match
    has transformers || pip_install transformers
    has accelerate || pip_install accelerate
}

check_python() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "$1 is not Python 3.10 or later; activate a newer environment, or set PYTHON."
}

if [ -n "${VIRTUAL_ENV:-}" ]; then
    prefix=$VIRTUAL_ENV
elif [ -n "${CONDA_PREFIX:-}" ] && [ "${CONDA_DEFAULT_ENV:-}" != base ]; then
    prefix=$CONDA_PREFIX
else
    prefix=$root/.venv
    # pip comes last, so a .venv without it was interrupted.
    if [ ! -x "$prefix/bin/python" ] || [ ! -e "$prefix/bin/pip" ]; then
        check_python "${PYTHON:-python3}"
        echo "Making $prefix" >&2
        "${PYTHON:-python3}" -m venv "$prefix" ||
            fail "could not make $prefix; on Debian or Ubuntu, install python3-venv."
    fi
fi
python=$prefix/bin/python

# The install is editable, so it is stale only when the checkout moves or its metadata changes.
stamp=$prefix/.nki-vision-installed
state="$root $(cksum <"$root/pyproject.toml")"
if [ "$(cat "$stamp" 2>/dev/null)" != "$state" ] || ! has nki-vision; then
    check_python "$python"
    (cd "$root" && pip_install --editable ".[test]")
    echo "$state" >"$stamp"
fi
