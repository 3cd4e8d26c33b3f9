"""The tests, and the processes that they start, neither use nor fill the user's disk cache."""

import os

os.environ["TVMLITE_CACHE"] = "off"
