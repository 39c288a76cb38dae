"""Putting a table behind a curator."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from hushbayes.api import clusters
from hushbayes.base import console
from hushbayes.base.arrays import Row
from hushbayes.data.read import open_table
from hushbayes.privacy import custodian
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.charge import Account
from hushbayes.privacy.curator import Curator
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.sums.partitions import Cutter
from hushbayes.privacy.sums.stores import Local, Store
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

_HELD_CHUNK = 2**21  # rows; a frame's chunks cost no memory, and the cores wait for each other after each


def _store(data: Any, schema: Schema, dialect: Dialect, unit: str | None, cutter: Cutter, progress: bool) -> Store:
    if clusters.is_spread(data):
        from hushbayes.data.partitions import partition_tasks
        from hushbayes.privacy.sums.cluster import Cluster  # Dask is an extra

        return Cluster(partition_tasks(data, schema, dialect, unit), cutter)
    source = open_table(data, schema, dialect, unit)
    with console.progress_bar(progress and not source.in_memory) as report:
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
