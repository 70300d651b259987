"""A run on two hosts that talk over TCP, beside the same run on one rank. It uses this Python's mpiexec.

The hosts are network namespaces joined by a veth pair, each with its own name and shared memory. They are private to
this script and end with it. It needs root, and Linux's `unshare`, `nsenter` and `ip`.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from scaling import HERE, long_tailed, run_job, same_draws
from scaling_job import Job
from table import markdown, number

sys.path.append(str(HERE.parent))
from launching import mpiexec, wait_until

# Reserved for examples (RFC 5737).
HOSTS = {"first": "192.0.2.1", "second": "192.0.2.2"}
LINK = "link0"
TIMEOUT = 400
# Stands in for ssh: skips the options and the host's name, and runs the rest on the second host.
AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
exec nsenter --target {pid} --net --uts --mount sh -c "$*"
"""


def shell(text: str) -> None:
    subprocess.run(text, shell=True, check=True)


def make_hosts(folder: Path) -> Path:
    """This process's namespaces become the first host. Returns the program that reaches the second."""
    names, agent = folder / "hosts", folder / "agent"
    names.write_text("127.0.0.1 localhost\n" + "".join(f"{address} {name}\n" for name, address in HOSTS.items()))
    subprocess.run(["mount", "--bind", names, "/etc/hosts"], check=True)
    second = subprocess.Popen(["unshare", "--net", "--uts", "--mount", "sleep", "infinity"])
    wait_until(lambda: Path(f"/proc/{second.pid}/comm").read_text() == "sleep\n")
    agent.write_text(AGENT.format(pid=second.pid))
    agent.chmod(0o700)
    shell(f"ip link add {LINK} type veth peer name {LINK} netns {second.pid}")
    first_setup, second_setup = (
        f"hostname {name} && mount -t tmpfs tmpfs /dev/shm && ip link set lo up"
        f" && ip address add {address}/24 dev {LINK} && ip link set {LINK} up"
        for name, address in HOSTS.items()
    )
    shell(first_setup)
    subprocess.run([agent, "second", second_setup], check=True)
    return agent


def over_tcp(library: str, agent: Path, ranks: int) -> tuple[list[str], dict[str, str]]:
    """The launcher's options and environment for half of the ranks on each host."""
    hosts = ",".join(f"{name}:{ranks // 2}" for name in HOSTS)
    if library.startswith("MPICH"):
        options = ["-launcher", "ssh", "-launcher-exec", str(agent), "-iface", LINK, "-hosts", hosts]
        return options, {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": LINK}
    options = ["--prtemca", "plm_ssh_agent", str(agent), "--bind-to", "none", "-H", hosts]
    return options, {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm,tcp"}


def bytes_on_link() -> int:
    line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if LINK in line)
    counts = line.split(":")[1].split()
    return int(counts[0]) + int(counts[8])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=4, help="an even number")
    parser.add_argument("--tail", action="store_true", help="the likelihood of `scaling.py tail`, not one of 1 ms")
    options = parser.parse_args()
    ranks = options.ranks
    if os.getpid() != 1:
        private = "--net", "--uts", "--pid", "--mount-proc", "--kill-child"
        os.execvp("unshare", ["unshare", *private, sys.executable, *sys.argv])

    version = mpiexec(None, "-m", "mpi4py", "--mpi-lib-version").stdout.splitlines()[0]
    library = " ".join(version.split(",")[0].replace("Version:", "").split())
    with TemporaryDirectory() as name:
        agent = make_hosts(Path(name))
        job = long_tailed("modes10", "auto") if options.tail else Job("modes10", "auto", 12_000, cost=1e-3, sleep=True)
        alone = run_job(1, replace(job, cost=0.0), TIMEOUT)
        found = run_job(ranks, job, TIMEOUT, *over_tcp(library, agent, ranks))
    header = ["Library", "Ranks", "Seconds", "Busy", "Busy after warm-up", "MB between hosts", "Same draws as one rank"]
    figures = (
        number(found["seconds"]),
        f"{found['busy']:.0%}",
        f"{found['sampling_busy']:.0%}",
        number(bytes_on_link() / 1e6),
    )
    print(markdown(header, [[library, str(ranks), *figures, same_draws(found, alone)]], labels=1))
    sys.exit(found["digest"] != alone["digest"])


if __name__ == "__main__":
    main()
