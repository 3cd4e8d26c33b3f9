"""Showing a script to a person: highlighted in a notebook or a terminal, and plain anywhere else."""

import os
import sys


def show(text: str, language: str = "python") -> None:
    """`language` is the name of a Pygments lexer, such as "diff" or "llvm"."""
    in_notebook = _is_in_notebook()
    if not in_notebook and not _wants_colour():
        print(text)
        return
    from pygments import formatters, highlight, lexers

    lexer = lexers.get_lexer_by_name(language)
    if in_notebook:
        html = highlight(text, lexer, formatters.HtmlFormatter(noclasses=True, nobackground=True))
        sys.modules["IPython"].display.display({"text/html": html, "text/plain": text}, raw=True)
    else:
        print(highlight(text, lexer, formatters.TerminalFormatter()), end="")


def _is_in_notebook() -> bool:
    """A kernel has imported IPython already. Output that is being redirected is not the notebook's."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and hasattr(sys.stdout, "parent_header")


def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
