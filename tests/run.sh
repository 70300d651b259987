#!/usr/bin/env bash
# Run the tests. The first use installs all that they need.
#   tests/run.sh                    the whole suite, then the pytest-mpi cases of tests/mpi/ on several ranks
#   tests/run.sh PYTEST_ARGUMENTS   only that selection; paths are relative to the checkout
set -euo pipefail

source "$(dirname -- "${BASH_SOURCE[0]}")/../launch/venv.sh"
use_venv mpich,test
cd "$PTMPI_ROOT"
export OMP_NUM_THREADS=1

if (($#)); then
    exec python -m pytest "$@"
fi

# Many tests start several ranks of their own, so more workers than this only crowd the cores.
cores=$(usable_cores)
python -m pytest -q -rs --numprocesses "$((cores < 8 ? cores : 8))" --dist worksteal --ignore tests/mpi

# A rank that fails before a collective would hang the rest: mpi4py aborts the job, and MPICH ends it in time.
for ranks in 2 3; do
    echo "tests/mpi on $ranks ranks"
    MPIEXEC_TIMEOUT=300 mpiexec -n "$ranks" python -m mpi4py -m pytest -q -x -p no:cacheprovider --with-mpi tests/mpi
done
