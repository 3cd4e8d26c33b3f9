"""The judge: whether one function computes what another does. `judge.judge` is the way in."""
