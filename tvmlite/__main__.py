"""`python -m tvmlite` is the command `tvmlite`."""

from tvmlite.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
