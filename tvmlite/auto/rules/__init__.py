"""The autoscheduler's rules. They see only what analysis says of a block, and act only through public primitives."""
