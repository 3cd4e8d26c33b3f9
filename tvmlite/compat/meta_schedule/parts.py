"""The parts that TVM's tuner is put together from. Scripts can make them; `tune_tir` warns that it ignores them.

This one module stands for TVM's `builder`, `runner`, `schedule_rule` and the like.
"""

__all__ = [  # noqa: F822  (they are made below)
    "AddRFactor", "AutoInline", "DisallowDynamicLoop", "EvaluatorConfig", "EvolutionarySearch", "LocalBuilder",
    "LocalRunner", "MultiLevelTiling", "MutateComputeLocation", "MutateParallel", "MutateTileSize", "MutateUnroll",
    "ParallelizeVectorizeUnroll", "RandomComputeLocation", "RandomModel", "ReplayFunc", "ReplayTrace",
    "RewriteParallelVectorizeUnroll", "RewriteReductionBlock", "XGBModel",
]  # fmt: skip


class _Part:
    def __init__(self, *arguments: object, **options: object) -> None:
        pass


globals().update({name: type(name, (_Part,), {}) for name in __all__})
