#!/usr/bin/env bash
# A Slurm job that requeues itself until the run is finished. Activate your Python environment, then:
#   sbatch [--ntasks=64 ...] launch/slurm.sh CONFIG [options of `ptmpi run`]
#   sbatch [--ntasks=64 ...] launch/slurm.sh SCRIPT.py [its arguments]
#SBATCH --job-name=ptmpi
#SBATCH --ntasks=8
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# ptmpi pauses by itself before the time limit. The signal is a second line of defence.
#SBATCH --signal=USR1@30
set -u

# module load ...                 # the MPI that mpi4py uses
# export SLURM_MPI_TYPE=pmi2      # if the site's default does not suit it: pmi2 for MPICH, pmix for Open MPI

program=(python -m ptmpi run)
[[ ${1:?give a config or a Python script} == *.py ]] && program=(python)

# --wait ends the job if a rank is killed. --kill-on-bad-exit would too, but it can turn exit code 75 into 143.
srun --wait=20 --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${program[@]}" "$@"
status=$?

# 75 means paused: the same command continues the run.
if ((status == 75)); then
    # One task of an array has the array's own number, by which scontrol would requeue them all.
    job=$SLURM_JOB_ID
    [[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    scontrol requeue "$job"
fi
exit "$status"
