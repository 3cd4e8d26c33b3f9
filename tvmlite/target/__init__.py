"""The CPU that code is generated for."""

from tvmlite.target.cpu import Cpu as Cpu
from tvmlite.target.cpu import host_cpu as host_cpu
from tvmlite.target.options import Target

__all__ = ["Target", "create"]

create = Target  # its name before TVM 0.7
