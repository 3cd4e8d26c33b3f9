"""It can be imported, as course files do without using it, and says that it is out of scope when it is used."""

from typing import Any

from tvmlite.script.relax import refuse


def __getattr__(name: str) -> Any:
    refuse("relax", name)
