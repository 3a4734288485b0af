"""superfile in a session of the `datafusion` package."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ._errors import InvalidInputError
from ._native import HostParts

if TYPE_CHECKING:
    from datafusion import SessionContext


def parts_for(session: Any) -> HostParts:
    """`session` is a session, or the capsule of its codec."""
    import datafusion

    installed, needed = datafusion.__version__, HostParts.datafusion_version()
    if installed.split(".")[0] != str(needed):
        raise InvalidInputError(f"superfile works with datafusion {needed}, but {installed} is installed")
    export = getattr(session, "__datafusion_logical_extension_codec__", None)
    return HostParts(export() if export else session)


def _exporting(kind: str, capsule: object) -> Any:
    return SimpleNamespace(**{f"__datafusion_{kind}__": lambda *_: capsule})


def register(ctx: "SessionContext") -> None:
    """Adds `STORED AS SUPERFILE` and the search functions to a `datafusion.SessionContext`.

    A second call does nothing. `ctx.register_table(name, table)` also takes an open table.
    """
    from datafusion.user_defined import ScalarUDF, TableFunction

    if "bm25_match" in ctx.udfs():
        return
    parts = parts_for(ctx)
    ctx.add_physical_optimizer_rule(_exporting("physical_optimizer_rule", parts.physical_optimizer_rule()))
    ctx.register_table_factory("SUPERFILE", _exporting("table_provider_factory", parts.table_factory()))
    for name, function in parts.table_functions():
        ctx.register_udtf(TableFunction(name, _exporting("table_function", function), ctx))
    for function in parts.scalar_functions():
        ctx.register_udf(ScalarUDF.from_pycapsule(_exporting("scalar_udf", function)))
