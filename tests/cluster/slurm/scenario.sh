#!/usr/bin/env bash
# Usage: with-slurm.sh scenario.sh LAUNCH_SCRIPT JOB_SCRIPT QUICK_OPTIONS ENDLESS_OPTIONS FAILING_OPTIONS
# Submits jobs side by side. Each leaves a run and a log, named after it, in the current folder.
set -euo pipefail
launch=$1 job=$2 quick=$3 endless=$4 failing=$5

submit() {
    local name=$1 options=$2
    shift 2
    sbatch --parsable --ntasks=2 --output="$name.out" "$@" "$launch" "$job" "$name" "$options"
}
is_sampling() { compgen -G "$1/logs/*.chainlog.0" >/dev/null; }
has_ended() { [[ -z $(squeue --noheader --jobs="$1") ]]; }
await() { until "$@"; do sleep 0.1; done; }

export SLURM_MPI_TYPE=pmi2
# With no signal before the limit, only ptmpi's own look at the clock can pause this one.
limited=$(submit limited "$endless" --time=1 --signal=B:CONT@1 --no-requeue)
requeued=$(submit requeued "$quick" --time=5)
mismatched=$(SLURM_MPI_TYPE=none submit mismatched "$quick" --time=5)
failed=$(submit failed "$failing" --time=5)

await is_sampling requeued
scancel --signal=USR1 "$requeued"

for name in mismatched failed requeued limited; do
    await has_ended "${!name}"
    scontrol --oneliner show job "${!name}" >"$name.job"
done
