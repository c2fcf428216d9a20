"""Runs a command so that a user's mistake ends in one message instead of a traceback."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NoReturn

from absl import app
from PIL import Image

from forgery_core.errors import UserError, explain

_INTERRUPTED = 130  # What shells report for a process ended by SIGINT.


def run(
    main: Callable[[list[str]], int | None],
    flags_parser: Callable[[list[str]], list[str]] = app.parse_flags_with_usage,
) -> NoReturn:
    """Parses the flags, calls `main` with the remaining arguments and exits with what it returns."""
    with errors_explained():
        sys.exit(app.run(main, flags_parser=flags_parser))


@contextlib.contextmanager
def errors_explained() -> Iterator[None]:
    # An oversized image gets its own error, which Pillow's warning would only repeat.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    try:
        yield
    except (UserError, OSError) as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
