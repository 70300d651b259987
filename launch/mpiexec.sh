#!/usr/bin/env bash
# A run under the site's own mpiexec, with no scheduler. Activate your Python environment, then:
#   launch/mpiexec.sh RANKS CONFIG [options of `ptmpi run`]
# Ctrl-C or `kill` pauses it (exit code 75), and a second one ends it at once. Run it again, without --overwrite, to
# continue. Give mpiexec's own options, such as a host file, in MPIEXEC_OPTIONS.
set -u
ranks=${1:?usage: $0 RANKS CONFIG [options of ptmpi run]}
shift
read -ra options <<<"${MPIEXEC_OPTIONS:-}"

# Open MPI kills its ranks a moment after SIGINT or SIGTERM, too soon for a checkpoint. So mpiexec gets a process
# group of its own, out of the terminal's reach, and hears of either as SIGUSR1, which every launcher passes on.
set -m
mpiexec ${options[@]+"${options[@]}"} -n "$ranks" python -m ptmpi run "$@" </dev/null &
job=$!
set +m
trap 'signalled=1; kill -USR1 "$job"' INT TERM USR1

# A signal ends `wait` before the job has ended.
signalled=1
while ((signalled)); do
    signalled=0
    wait "$job"
    status=$?
done
exit "$status"
