"""The errors that users meet, each with the exit code that it gives a job."""

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_PAUSED = 75


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause."""

    exit_code = EXIT_BAD_INPUT


class RunError(RuntimeError):
    """The run cannot go on. What it had committed is intact."""

    exit_code = EXIT_FAILED


class LikelihoodError(RunError):
    """The user's code failed. `row` is the point's place in its batch, where one point is to blame."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row
