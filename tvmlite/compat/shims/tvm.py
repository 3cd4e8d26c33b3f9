"""`import tvm` gives tvmlite."""

from tvmlite.compat.paths import alias

alias("tvm", "tvmlite")
