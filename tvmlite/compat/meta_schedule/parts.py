"""The parts that TVM's tuner is put together from. Scripts can make them; `tune_tir` warns that it ignores them."""

from types import SimpleNamespace

__all__ = ["builder", "cost_model", "runner", "search_strategy"]


class _Part:
    def __init__(self, *arguments: object, **options: object) -> None:
        pass


def _parts(*names: str) -> SimpleNamespace:
    return SimpleNamespace(**{name: type(name, (_Part,), {}) for name in names})


builder = _parts("LocalBuilder")
cost_model = _parts("RandomModel", "XGBModel")
runner = _parts("EvaluatorConfig", "LocalRunner")
search_strategy = _parts("EvolutionarySearch", "ReplayFunc", "ReplayTrace")
