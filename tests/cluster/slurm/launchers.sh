#!/usr/bin/env bash
# Usage: with-slurm.sh launchers.sh LAUNCH_SCRIPT
# Starts Python in the places where a step's variables are inherited. Each case leaves NAME.out in the current folder.
set -uo pipefail
launch=$1

cat >count.py <<'END'
from ptmpi.ranks import connect
ranks = connect()
if ranks.is_root:
    print(f"ranks={ranks.size} launched={ranks.launched}")
END
# The array's last task has the array's own job number. It pauses once, while the other task is still running.
cat >task.py <<'END'
import os, pathlib, sys, time
paused = pathlib.Path("paused")
if os.environ["SLURM_ARRAY_TASK_ID"] == "1":
    while "PENDING" not in os.popen(f"squeue -h -j {os.environ['SLURM_ARRAY_JOB_ID']}_2 -o %T").read():
        time.sleep(0.1)
        if not paused.exists():
            pathlib.Path("running").touch()
    print("undisturbed")
else:
    while not os.path.exists("running"):
        time.sleep(0.1)
    paused.touch()
    sys.exit(75)
END

# Types commands into an interactive shell that srun has started with the given options.
type_in() { printf '%s\nexit\n' "$2" | script --quiet --command "srun $1 --pty bash --norc -i" /dev/null >/dev/null; }
count() { echo "timeout --foreground 20 $2 python count.py >$1.out 2>&1 </dev/null"; }
submit() { echo "sbatch --ntasks=2 --output=/dev/null --wrap '$1'"; }

type_in "--mpi=pmi2 -n2" "
$(count shell '')
$(count mpiexec_in_shell 'mpiexec -launcher fork -n 2')
$(count step_in_shell 'srun --overlap --mpi=pmi2 -n2')"
type_in "--mpi=pmi2 -n1" "$(submit "$(count wrong_mpi_from_shell 'srun --mpi=none'); $(count step_from_shell 'srun --mpi=pmi2')")"
if srun --mpi=pmix true 2>/dev/null; then
    type_in "--mpi=pmix -n1" "$(count pmix_shell '')"
fi
srun --mpi=pmi2 -n2 bash -c "((SLURM_PROCID == 0)) || $(submit "$(count batch_from_step ''); exec $(count exec_from_step '')")"
while [[ -n $(squeue --noheader) ]]; do sleep 0.1; done

array=$(sbatch --parsable --array=1-2 --ntasks=1 --time=5 --output=task_%a.out "$launch" task.py)
until [[ -e paused && $(squeue --noheader --jobs="${array}_1" --format=%T) != RUNNING ]]; do sleep 0.1; done
scancel "$array"
