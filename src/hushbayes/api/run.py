"""`run`: a proved Hush program and a table in, a release out."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hushbayes.api.admission import admit, numbers_in
from hushbayes.api.check import check
from hushbayes.api.names import column_list
from hushbayes.api.spending import LedgerPath, quote
from hushbayes.base.errors import HushbayesError
from hushbayes.data.records import Field, Records, schema_for
from hushbayes.hush.checker import CheckResult
from hushbayes.hush.proofs import proof_of
from hushbayes.hush.runtime.arguments import RowLayout, public_values
from hushbayes.hush.runtime.claims import with_rows
from hushbayes.hush.runtime.interpreter import Interpreter
from hushbayes.hush.runtime.live import Live
from hushbayes.hush.runtime.mechanisms import Mechanisms
from hushbayes.hush.runtime.printing import plain, written
from hushbayes.hush.syntax import Main, Program
from hushbayes.privacy import custodian
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Neighbours, valid_delta
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.lending import Loan, cost_of
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.spent import saying_what_was_spent
from hushbayes.release.release import Release
from hushbayes.report.wording import budget_warnings
from hushbayes.results import results
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema, SchemaSource

_AS_RETURNED = (
    "The intervals are those of the distribution that the program returned. They allow for the privacy noise only if "
    "the program's model does."
)


class _Outcome(NamedTuple):
    value: Any = None
    warnings: tuple[str, ...] = ()
    stop: str | None = None


def proved_main(checked: CheckResult) -> tuple[Program, Main]:
    if not checked or not checked.program:
        raise HushbayesError(f"Only a proved program is run, and this one is {checked.verdict}.\n\n{checked}")
    if not checked.program.main:
        raise HushbayesError("This program is a library: it has no `main` to run. Add one, as its last definition.")
    return checked.program, checked.program.main


def _column_names(columns: str | Sequence[str]) -> list[str]:
    names = column_list(columns)
    if not isinstance(names, Sequence) or not all(isinstance(name, str) and name.strip() for name in names):
        raise HushbayesError("columns names the table's columns in the order of a row's parts, as in 'age,smoker'.")
    return list(names)


def _notices(records: Records, neighbours: Neighbours) -> Sequence[str]:
    if records.unusable and neighbours is Neighbours.REPLACE:
        stand_ins = "each row left out gets a stand-in, since the number of rows is public: this can bias the result"
        return (*records.notices, stand_ins)
    return records.notices


@saying_what_was_spent()
def run(
    program: str | os.PathLike[str] | CheckResult,
    data: Any,
    *,
    columns: str | Sequence[str],
    arguments: Mapping[str, Any] | None = None,
    delta: float = 1e-6,
    schema: SchemaSource | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    dialect: Dialect | None = None,
    insecure_seed: int | None = None,
) -> Release:
    """Prove a Hush program, charge its grade, and run it on `data`. Each call spends that budget again.

    The release's `value` is what `main` returned, and its `summary()` describes each distribution in that.

    Args:
        program: The path of a program, its text, or what `check` gave for it.
        data: A table, as `fit` takes it. A proof is about single rows, so each person must have just one.
        columns: The columns that make up a row, in the order of its type: ["age", "smoker"] for `int * bool`.
        arguments: Main's public parameters, such as {"eps": 1}. A string is a Hush expression, such as "beta 1 1".
        delta: Where a `zcdp` or `rdp` grade is converted to (epsilon, delta). A `dp` grade states its own.
        schema: Bounds and levels. Without one, a `bool` is read from yes and no, true and false, or 1 and 0.
        one_row_each: Says that every row is a different person, although an identifier repeats.
        ledger: A ledger's file, which is charged before the program runs, and refuses an overspend.
        dialect: How a text file is written, where that is ambiguous.
        insecure_seed: Makes the run repeatable, and so NOT private. For tests only.

    Raises:
        HushbayesError: For a program that is not proved or for bad input. It says whether budget was spent.
    """
    delta = valid_delta(delta)
    entropy = Entropy(insecure_seed)
    names = _column_names(columns)
    if not isinstance(arguments, Mapping | None):
        raise HushbayesError("arguments maps the names of main's public parameters to values, as in {'eps': 1}.")
    proved, main = proved_main(checked := program if isinstance(program, CheckResult) else check(program))
    public = public_values(main, arguments or {})
    layout = RowLayout(main.row_type, len(names))
    fields = list(map(Field, names, layout.kinds))
    used = schema_for(fields, None if schema is None else Schema.of(schema))
    # A grade may depend on the number of rows, so only its kind can be tried on the ledger before they are read.
    free = Charge(0, 0, Neighbours.named(proved.neighbours), rho=None if main.grade.kind == "rdp" else 0)
    quote(ledger, free)

    table = admit(data, dialect := dialect or Dialect(), used, free, one_row_each, numbers_in(arguments))
    records = Records(data, fields, used, dialect)
    custodian.review(records.tally, used, records.count - records.unusable)
    proof = proof_of(checked, public, records.count)
    purpose = f"run {proof.sha256[:12]}, graded {proof.grade}, on {', '.join(names)}"
    booking = Booking(ledger, purpose, cost_of(proof, delta), entropy)
    booking.table = table
    loan = Loan(proof, delta, entropy, booking)
    custodian.tell(_notices(records, proof.neighbours))

    def interpret(rows: list[Any], mechanisms: Mechanisms) -> _Outcome:
        """Only plain data leaves. An error's traceback would hold the rows, so only its message does."""
        world = Live(mechanisms, len(names))
        try:
            value = Interpreter(proved, world).call("main", *with_rows(main, public, layout.rows(rows)))
            return _Outcome(plain(value, main.result_type), tuple(world.warnings))
        except HushbayesError as error:
            return _Outcome(stop=str(error))
        except MemoryError:
            return _Outcome(stop="The program ran out of memory. Bound its columns in a schema, or use fewer rows.")
        except Exception as error:  # another library's message can quote a value, so only the kind is kept
            return _Outcome(stop=f"The interpreter met a fault of its own ({type(error).__name__}). Please report it.")
        finally:
            custodian.tell(list(world.notices))

    outcome = loan.lend(records, interpret)
    if outcome.stop:
        raise HushbayesError(f"{outcome.stop} A stop can depend on the rows: do not publish it.")
    receipt, transcript = loan.close(list(results.numbers(outcome.value)), {"columns": names, "schema": used.to_dict()})
    draws = results.draws(outcome.value)
    warnings = (
        *budget_warnings(receipt),
        *outcome.warnings,
        *[_AS_RETURNED] * bool(draws),
    )
    result = {"type": str(main.result_type), "value": outcome.value, "text": written(outcome.value, main.result_type)}
    return booking.kept(Release(draws, receipt, transcript, warnings, result=result))
