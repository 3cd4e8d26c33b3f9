"""Showing a script to a person: highlighted in a notebook or a terminal, and plain anywhere else."""

import os
import sys
from typing import Self


class Listing(str):
    """Text that stands as itself at a prompt, and highlighted as the value of a notebook's cell."""

    language: str

    def __new__(cls, text: str, language: str = "text") -> Self:
        listing = super().__new__(cls, text)
        listing.language = language
        return listing

    def show(self) -> None:
        show(str(self), self.language)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _html(self, self.language)


def show(text: str, language: str = "python") -> None:
    """`language` is the name of a Pygments lexer, such as "diff" or "llvm"."""
    if _is_in_notebook():
        sys.modules["IPython"].display.display({"text/html": _html(text, language), "text/plain": text}, raw=True)
    elif _wants_colour():
        print(_highlighted(text, language, "terminal"), end="")
    else:
        print(text)


def _html(text: str, language: str) -> str:
    return _highlighted(text, language, "html", noclasses=True, nobackground=True)


def _highlighted(text: str, language: str, formatter: str, **options: bool) -> str:
    from pygments import formatters, highlight, lexers

    return str(
        highlight(text, lexers.get_lexer_by_name(language), formatters.get_formatter_by_name(formatter, **options))
    )


def _is_in_notebook() -> bool:
    """A kernel has imported IPython already. Output that is being redirected is not the notebook's."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and hasattr(sys.stdout, "parent_header")


def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
