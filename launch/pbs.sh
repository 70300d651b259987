#!/usr/bin/env bash
# A PBS job that submits itself again until the run is finished. Activate your Python environment, then:
#   qsub -v CONFIG=fit.toml launch/pbs.sh
# Each job is a new submission of this file, so change the resources here.
# Without ompthreads, PBS would give each rank as many threads as the job has cores.
#PBS -N ptmpi
#PBS -l select=1:ncpus=8:mpiprocs=8:ompthreads=1
#PBS -l walltime=12:00:00
#PBS -j oe
#PBS -V
set -u

# PBS gives no warning that reaches the ranks, so keep this a little under the walltime.
max_time=11:50:00

# module load ...                 # the MPI that mpi4py uses
cd "$PBS_O_WORKDIR" || exit
options=(--set "run.max_time=$max_time")
# Only the first job may overwrite a run.
[[ -z ${PTMPI_CONTINUING:-} ]] || options+=(--set run.overwrite=false)
mpiexec -n "$(wc -l <"$PBS_NODEFILE")" python -m ptmpi run "${CONFIG:?give it with qsub -v}" "${options[@]}"
status=$?

# 75 means paused: the same command continues the run. The variables reach the next job through -V.
if ((status == 75)); then
    PTMPI_CONTINUING=1 qsub "$0"
fi
exit "$status"
