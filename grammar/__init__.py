"""Holds tvmscript.lark, which is installed as data of the package tvmlite.grammar."""
