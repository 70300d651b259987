#!/usr/bin/env bash
# Run the Windows checks on x86-64 Linux, with Windows' own Python and wheels under Wine.
#   tests/windows/run.sh                    the checks in tests/windows, and the tests of storage
#   tests/windows/run.sh PYTEST_ARGUMENTS   only that selection
#   PTMPI_WINE                              where the set-up is kept (default: /tmp/ptmpi-wine-UID)
# It needs micromamba, and Wine: apt-get install --no-install-recommends wine wine64
# On Windows itself, run: python -m pytest tests/windows/checks.py tests/windows/stopping_checks.py
set -euo pipefail
cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.."

for program in wine micromamba; do
    command -v "$program" >/dev/null || {
        echo "$0 needs $program: see its first lines." >&2
        exit 1
    }
done

place=${PTMPI_WINE:-/tmp/ptmpi-wine-$UID}
# Wine's own C runtime lacks functions that NumPy calls, so Microsoft's, which comes with Python, goes first.
export WINEPREFIX=$place/prefix WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b"

if [[ ! -f $place/made ]]; then
    micromamba create --yes --quiet --prefix "$place/tools" --channel conda-forge uv
    # Python 3.12 calls a function that Wine 8 lacks.
    micromamba create --yes --quiet --prefix "$place/python" --platform win-64 --channel conda-forge python=3.11
    wine winecfg -v win10
    touch "$place/made"
fi
if ! cmp --quiet pyproject.toml "$place/installed.toml"; then
    # Later versions of these two are built with a Rust that needs bcryptprimitives.dll, which Wine 8 lacks.
    "$place/tools/bin/uv" pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --target "$place/python/Lib/site-packages" --requirements pyproject.toml \
        pytest "hypothesis<6.140" "pydantic<2.7"
    cp pyproject.toml "$place/installed.toml"
fi

(($#)) || set -- tests/windows/*checks.py tests/storage/test_{store,damage,set_aside,format_1}.py tests/test_tables.py
PYTHONPATH=$(winepath --windows "$PWD") OMP_NUM_THREADS=1 \
    wine "$place/python/python.exe" -m pytest -q -p no:cacheprovider "$@" </dev/null 2>&1 | cat
