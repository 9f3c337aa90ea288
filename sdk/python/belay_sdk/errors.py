"""The exceptions that pass between an agent and Belay."""


class Failure(Exception):
    """An error that the contract declares.

    Raise `Failure(code, message)`, or make a subclass that sets `code` and give it the message.
    """

    code: int

    def __init__(self, *arguments: object) -> None:
        if not hasattr(self, "code"):
            if not arguments or not isinstance(arguments[0], int):
                raise TypeError("a Failure needs its code: raise Failure(101, message)")
            self.code = arguments[0]
            arguments = arguments[1:]
        super().__init__(*arguments)


class StepFailed(Failure):
    """An inner step has ended in an error. Unless it is caught, the call fails with that error."""

    def __init__(self, step_id: str, code: int, name: str, message: str) -> None:
        self.step_id = step_id
        self.code = code
        self.name = name
        super().__init__(message)


class Abandoned(BaseException):
    """Belay has ended this attempt, as when a step waits for a person. Let it pass."""

    def __str__(self) -> str:
        return "the attempt that this code works for has ended"
