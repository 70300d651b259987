"""Campaigns of SIGKILL against small runs. Each kill must lose nothing committed, and change nothing in the end."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import job
from launching import TESTS, descendants, kill, mpiexec, started, wait_until

from ptmpi.storage.folder_run import latest_commit

RUNS = {
    "parallel": {"draws": 60, "warmup": 40, "replicas": 2, "keep_hot": True, "checkpoint_every": 40, "log_every": 20},
    "hierarchical": {"draws": 50, "warmup": 40, "thin": 2, "checkpoint_every": 30, "log_every": 25},
    "auto": {"max_evaluations": 12_000, "checkpoint_every": 40, "log_every": 20},
}


def _is_rank(pid):
    with suppress(OSError, IndexError):
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[1] == job.__file__
    return False


class Campaign:
    def __init__(self, place, sampler, **options):
        self.place = Path(place).resolve()
        self.options = {"sampler": sampler, **RUNS[sampler], **options}
        self.reference, self.folder = self.place / "reference", self.place / "fit"
        self.kills = self.committed = 0
        self.stages = set()
        if not self.reference.exists():
            job.run(self.reference, **self.options)

    def environment(self):
        library = self.place / "kill_at.so"
        if not library.exists():
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, TESTS / "kill_at.c", "-ldl"], check=True)
        return {"LD_PRELOAD": library, "KILL_FOLDER": self.folder}

    def kill_at_change(self, change, ranks):
        """Start or continue the run, and kill the first rank to reach that change. False if the run ended first."""
        variables = {**self.environment(), "KILL_AT": change}
        ended = mpiexec(ranks, *job.arguments(self.folder, **self.options), env=variables)
        return self._note(ended.returncode, ended.stderr)

    def kill_after(self, seconds, ranks, rng):
        """Kill one rank or the whole job, that long after its first write."""
        before = self._last_write()
        with started(ranks, *job.arguments(self.folder, pause=0.002, **self.options)) as running:
            wait_until(lambda: self._last_write() != before or running.poll() is not None)
            time.sleep(seconds)
            if rng.random() < 0.5 and (processes := list(filter(_is_rank, descendants(running.pid)))):
                with suppress(ProcessLookupError):
                    os.kill(rng.choice(processes), signal.SIGKILL)
            else:
                kill(running)
            errors = running.communicate(timeout=60)[1]
        return self._note(running.returncode, errors)

    def finish(self, ranks):
        ended = mpiexec(ranks, *job.arguments(self.folder, **self.options))
        assert ended.returncode == 0, ended.stderr
        self.conclude()

    def conclude(self):
        job.assert_identical(self.folder, self.reference)
        shutil.rmtree(self.folder)
        self.committed = 0

    def kill_at_every_change(self, first=1, stride=1):
        """In one process, a fresh run for each change. Forking makes this far cheaper than a launch for each."""
        arguments = json.dumps([str(self.place), self.options, first, stride])
        ended = mpiexec(None, __file__, arguments, env=self.environment(), timeout=1000)
        assert ended.returncode == 0, ended.stderr
        kills, stages = json.loads(ended.stdout)
        self.kills += kills
        self.stages.update(stages)

    def _sweep(self, first, stride):
        job.run(self.folder, **self.options)  # so that forks find every module loaded
        for change in itertools.count(first, stride):
            self.conclude()
            if (child := os.fork()) == 0:
                os.environ["KILL_AT"] = str(change)
                try:
                    job.run(self.folder, **self.options)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            if not self._note(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), ""):
                return self.conclude()
            job.run(self.folder, **self.options)

    def _note(self, code, errors):
        assert code not in (1, 2) and "Traceback" not in errors, errors
        latest = latest_commit(self.folder)
        info = latest and latest[1].info
        scans = job.assert_begins_like(self.folder, self.reference) if info else 0
        assert scans >= self.committed
        self.committed = scans
        if code:
            self.kills += 1
            self.stages.add("unborn" if not info else "finished" if info.status == "finished" else info.stage)
        return code != 0

    def _last_write(self):
        with suppress(FileNotFoundError):
            return self.folder.stat().st_mtime_ns


if __name__ == "__main__":
    place, options, first, stride = json.loads(sys.argv[1])
    campaign = Campaign(place, **options)
    campaign._sweep(first, stride)
    print(json.dumps([campaign.kills, sorted(campaign.stages)]))
