"""Putting a table behind a curator."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from hushbayes.api import clusters, custodian
from hushbayes.contract.account import Account
from hushbayes.contract.budget import Budget
from hushbayes.contract.dialect import Dialect
from hushbayes.contract.queries import Row
from hushbayes.contract.schema import Schema
from hushbayes.core.curator import Curator
from hushbayes.core.entropy import Entropy
from hushbayes.core.pieces import Cutter
from hushbayes.core.stores import Local, Store
from hushbayes.tables.read import open_table

_HELD_CHUNK = 2**21  # rows; a frame's chunks cost no memory, and the cores wait for each other after each


def _store(data: Any, schema: Schema, dialect: Dialect, unit: str | None, cutter: Cutter, progress: bool) -> Store:
    if clusters.is_spread(data):
        from hushbayes.core.cluster import Cluster  # Dask is an extra
        from hushbayes.tables.partitions import partition_tasks

        return Cluster(partition_tasks(data, schema, dialect, unit), cutter)
    source = open_table(data, schema, dialect, unit)
    with custodian.progress_bar(progress and not source.in_memory) as report:
        chunks = partial(source.chunks, rows=_HELD_CHUNK if source.in_memory else None)
        return Local(chunks, cutter, source.in_memory, partial(report, "Reading"))


def curate(
    data: Any,
    schema: Schema,
    dialect: Dialect,
    budget: Budget,
    entropy: Entropy,
    account: Account,
    *,
    where: Callable[[Row], Any] | None = None,
    censored: Collection[str] = (),
    check_rows: Callable[[int], None] = lambda rows: None,
    progress: bool = False,
) -> Curator:
    """Read the table and tell the custodian of its bad cells. Nothing is charged until a method fixes its plan."""
    store = _store(data, schema, dialect, budget.unit, Cutter.drawn(entropy, where), progress)
    custodian.review(store.tally, schema, store.kept, cohort=where is not None, censored=censored)
    check_rows(store.rows)
    return Curator(store, budget, entropy, account=account)
