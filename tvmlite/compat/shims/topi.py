"""`topi` was a package of its own until TVM 0.7."""

from tvmlite.compat.paths import alias

alias("topi", "tvmlite.topi")
