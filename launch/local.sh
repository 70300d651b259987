#!/usr/bin/env bash
# Run a config on this machine under mpiexec, with the MPICH wheel. The first use installs all that it needs.
#   launch/local.sh [-n RANKS] CONFIG [options of `ptmpi run`]
set -euo pipefail

usage="usage: $0 [-n RANKS] CONFIG [--output DIR] [--set TABLE.KEY=VALUE] [--overwrite]"
ranks=
if [[ ${1:-} == -n && ${2:-} =~ ^[1-9][0-9]*$ ]]; then
    ranks=$2
    shift 2
fi
case ${1:-} in
    -h | --help) echo "$usage" && exit 0 ;;
    '' | -n*) echo "$usage" >&2 && exit 2 ;;
esac

source "$(dirname -- "${BASH_SOURCE[0]}")/venv.sh"
use_venv mpich

if [[ -z $ranks ]]; then
    # More than a few ranks pay only for a costly likelihood; `ptmpi check` says how many a run can use.
    cores=$(usable_cores)
    ranks=$((cores < 4 ? cores : 4))
fi
exec mpiexec -n "$ranks" python -P -m ptmpi run "$@"
