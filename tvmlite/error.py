"""The errors that blame a program, as opposed to bugs in tvmlite."""

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "BuildError",
    "DiagnosticError",
    "InternalError",
    "InvalidIRError",
    "OutOfBoundsError",
    "TVMError",
]


class TVMError(RuntimeError):
    """The base of every error about a program or a schedule."""


InternalError = TVMError  # what TVM raises when one of its own checks fails, so what its scripts catch


class InvalidIRError(TVMError, ValueError, TypeError):
    """A node or function that breaks a rule of the IR, such as a float used as an index."""


class BuildError(TVMError):
    """A function that cannot be turned into machine code."""


class ArgumentTypeError(TVMError, TypeError):
    """A kernel's argument of the wrong kind or dtype, or the wrong number of arguments."""


class ArgumentValueError(TVMError, ValueError):
    """A kernel's argument with the wrong shape, layout or value."""


class OutOfBoundsError(TVMError, IndexError):
    """A call that was stopped before it touched an element outside a buffer."""


class DiagnosticError(TVMError):
    """A mistake in source text. It prints as file:line:column, the line, and a caret."""

    def __init__(self, message: str, filename: str = "<str>", line: int = 1, column: int = 1, text: str = "") -> None:
        super().__init__(message, filename, line, column, text)
        self.message, self.filename, self.line, self.column, self.text = message, filename, line, column, text

    def __str__(self) -> str:
        start = max(0, self.column - 100)
        shown = self.text[start : self.column + 100].rstrip()
        margin = "".join(c if c == "\t" else " " for c in self.text[start : self.column - 1])
        return f"{self.filename}:{self.line}:{self.column}: {self.message}" + (f"\n{shown}\n{margin}^" if shown else "")
