"""kernbind's exceptions and warnings, and the exception class for each of the core's codes."""

import warnings

from kernbind._core import CONSTANTS


class Error(Exception):
    """The base of every error that kernbind raises."""

    __module__ = "kernbind"
    ag_pass_through = True  # Stops TensorFlow's AutoGraph from changing the exception's type.


class CompileError(Error):
    """The source does not build, or its compiler is missing."""

    __module__ = "kernbind"


class DeviceError(Error, RuntimeError):
    """The device, a kernel or a launcher failed."""

    __module__ = "kernbind"


class CheckError(Error):
    """A checked run found a fault in a kernel."""

    __module__ = "kernbind"


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong type or dtype, or the number of arguments is wrong."""


class ArgumentValueError(Error, ValueError):
    """A shape, a layout, a launch size or an option is wrong."""


class ArgumentOverflowError(Error, OverflowError):
    """A number does not fit its parameter."""


class ArgumentIndexError(Error, IndexError):
    """An index is outside its array."""


class UnknownNameError(Error, AttributeError, KeyError):
    """The source has nothing of that name."""

    __str__ = Exception.__str__  # KeyError.__str__ would put the message in quotes.


class SourceFileError(Error, FileNotFoundError):
    """A file cannot be read."""


class UnsupportedError(Error):
    """The function cannot be called, either at all or on this back end."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The host or a device has run out of memory."""


_CLASSES = {
    CONSTANTS["KB_ERR_TYPE"]: ArgumentTypeError,
    CONSTANTS["KB_ERR_VALUE"]: ArgumentValueError,
    CONSTANTS["KB_ERR_OVERFLOW"]: ArgumentOverflowError,
    CONSTANTS["KB_ERR_NAME"]: UnknownNameError,
    CONSTANTS["KB_ERR_FILE"]: SourceFileError,
    CONSTANTS["KB_ERR_COMPILE"]: CompileError,
    CONSTANTS["KB_ERR_DEVICE"]: DeviceError,
    CONSTANTS["KB_ERR_UNSUPPORTED"]: UnsupportedError,
    CONSTANTS["KB_ERR_MEMORY"]: OutOfMemoryError,
    CONSTANTS["KB_ERR_CHECK"]: CheckError,
}
BY_CODE = tuple(_CLASSES.get(code, Error) for code in range(max(_CLASSES) + 1))


def chained(errors: list[BaseException]) -> BaseException:
    """Returns `errors[0]`, with the other errors appended to its chain of causes and contexts."""
    last, seen = errors[0], {id(errors[0])}
    for error in errors:
        if id(error) not in seen:
            last.__context__, last.__suppress_context__ = error, False
            last = error
            seen.add(id(last))
        while True:
            earlier = last.__cause__ if last.__suppress_context__ else last.__context__
            if earlier is None or id(earlier) in seen:
                break
            last = earlier
            seen.add(id(last))
    return errors[0]


# The extension queues the core's warnings here, and `issue_warnings` issues them later. A warnings
# filter may turn a warning into an exception, which could not pass through the core.
PENDING_WARNINGS: list[str] = []


def issue_warnings(stacklevel: int) -> None:
    while PENDING_WARNINGS:
        warnings.warn(f"kernbind: {PENDING_WARNINGS.pop(0)}", RuntimeWarning, stacklevel + 1)
