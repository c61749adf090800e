"""Lets a load start with types that were taken from a part of the files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from dpone.contracts.errors import DponeError
from dpone.runtime.sources.source import WrongGuess

Guess = TypeVar("Guess")


class Guessing(Generic[Guess]):
    """A reader that `_may_guess` holds its `_guess` until it has read all that could refute it."""

    guessed_rows: int | None = None
    _may_guess = False
    _guess: Guess | None = None

    @contextmanager
    def guessing(self) -> Iterator[None]:
        """An error under a guess may be the guess's own, so the load starts again without one."""
        self._may_guess = True
        try:
            yield
        except DponeError as error:
            if self._guess is not None and not error.retryable:
                raise WrongGuess from None
            raise
        finally:
            self._may_guess, self._guess = False, None
