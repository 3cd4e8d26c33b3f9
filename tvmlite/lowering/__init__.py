"""From scheduled blocks to flat loops that map directly onto machine code. `passes.lower` lists the steps."""
