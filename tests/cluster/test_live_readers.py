import job
from launching import started, wait_until

import ptmpi
from ptmpi.cli import main

OPTIONS = {"sampler": "parallel", "warmup": 30, "replicas": 2, "log_every": 1, "checkpoint_every": 3}


def test_readers_never_fail_and_never_disturb(tmp_path, capsys):
    folder, seen = tmp_path / "fit", []
    # Each extension ends in a merge, which moves the draws from under a reader.
    script = f"import job\nfor draws in range(15, 91, 15): job.run({str(folder)!r}, draws=draws, **{OPTIONS})"
    with started(None, "-c", script) as running:
        wait_until(folder.exists)
        while running.poll() is None:
            result = ptmpi.load(folder)
            for arguments in (["summary"], ["summary", "--json"], ["logs"]):
                assert not main([*arguments, str(folder)])
            seen.append(result)
        assert running.returncode == 0, running.stderr.read()

    job.run(tmp_path / "reference", draws=90, **OPTIONS)
    assert job.assert_begins_like(folder, tmp_path / "reference") == 90
    final = ptmpi.load(folder).draws
    assert any(result.status == "running" for result in seen)
    for result in seen:
        assert result.draws.tobytes() == final[:, : result.draws.shape[1]].tobytes()
