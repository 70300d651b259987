# Sourced by launch/local.sh and tests/run.sh. `use_venv EXTRAS` puts on the PATH a virtual environment that holds
# this checkout with those extras, and makes it if needed.
#   PTMPI_VENV   where it lives (default: .venv in the checkout)
#   PYTHON       the interpreter that makes it (default: the first Python 3.11+ found)

PTMPI_ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    local candidates=(python3 python python3.{11..20}) candidate
    [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "ptmpi needs Python 3.11 or later. Install it, or name it in PYTHON." >&2
    return 1
}

use_venv() {
    local extras=$1 venv=${PTMPI_VENV:-$PTMPI_ROOT/.venv} python
    [[ $venv == /* ]] || venv=$PWD/$venv
    # Written last, so that an interrupted install, a moved checkout or a new dependency leads to another install.
    local stamp=$venv/ptmpi-installed-$extras
    local wanted="$PTMPI_ROOT $(<"$PTMPI_ROOT/pyproject.toml")"
    if [[ ! -x $venv/bin/python || ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
        echo "Installing ptmpi[$extras] into $venv" >&2
        if ! "$venv/bin/python" -m pip --version &>/dev/null; then
            python=$(find_python)
            "$python" -m venv "$venv" >&2
        fi
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$PTMPI_ROOT[$extras]" >&2
        printf '%s\n' "$wanted" >"$stamp"
    fi
    export PATH=$venv/bin:$PATH
}

usable_cores() {
    python -c 'import os; print(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())'
}
