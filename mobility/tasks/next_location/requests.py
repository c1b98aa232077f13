"""The visits in a request, which may hold raw fixes. Every way of asking a model goes through `read`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.clock import INSTANT
from ...errors import MobilityError
from ...serving.requests import Request, instants
from ...serving.stay_rules import completed
from ...serving.stored import Card
from ...sources.layouts import FIXES, VISIT_QUERIES, comparable
from ...sources.rows import row_schema


def read(request: Request, card: Card, as_of: object) -> pa.Table:
    """With `as_of`, nothing later is read, and everyone is still at their last place then."""
    moment = None if as_of is None else instants(as_of, card.timezone, "as_of")[0]
    if _holds_fixes(request, card):
        visits = _stays(request, card, moment)
    else:
        visits = request.usable(request.typed(VISIT_QUERIES))
    if moment is None:
        return visits
    if visits["as_of"].null_count < len(visits):
        raise MobilityError(f"There is an as_of column in {request.name}. Drop that, or the as_of given beside it.")
    visits = _until(visits, "started_at", moment)
    return _with_as_of(visits, pa.repeat(moment, len(visits)))


def with_open_stays(stays: pa.Table) -> pa.Table:
    """A last stay that no fix has ended is going on when last seen. That is the `as_of` of anyone who has none."""
    user = np.asarray(stays["user_id"].combine_chunks().dictionary_encode().indices)
    started, has_as_of = np.asarray(stays["started_at"].cast(pa.int64())), "as_of" in stays.column_names
    given = stays["as_of"] if has_as_of else pa.nulls(len(stays), INSTANT)
    latest = np.zeros(len(stays), np.int64)
    np.maximum.at(latest, user, started)
    is_open = np.asarray(pc.equal(stays["finished_at"], stays["last_seen_at"]).fill_null(False))
    is_open = is_open & (started == latest[user]) & ~np.isin(user, user[np.asarray(given.is_valid())])
    return _with_as_of(stays, pc.if_else(is_open, stays["last_seen_at"].cast(given.type), given))


def _with_as_of(visits: pa.Table, as_of: pa.Array) -> pa.Table:
    return pa.table({**dict(zip(visits.column_names, visits.columns, strict=True)), "as_of": as_of})


def _holds_fixes(request: Request, card: Card) -> bool:
    """Rows that could be either are what the model was trained on, unless they say when they start or end."""
    as_fixes, as_visits = request.header(FIXES), request.header(VISIT_QUERIES)
    if as_fixes is None or as_visits is None:
        return as_fixes is not None
    if card.stay_rules is None:
        return False
    time, visit = FIXES.match(as_fixes, request.columns)["time"], VISIT_QUERIES.match(as_visits, request.columns)
    if comparable(as_fixes[time]) == comparable(request.columns.get("time", "")):
        return True
    dates_a_start = comparable(as_fixes[time]) == "date" and visit["started_at"] != time
    named = comparable(as_visits[visit["started_at"]]) == "startedat"
    return not (named or dates_a_start or {"finished_at", "last_seen_at"} & visit.keys())


def _until(rows: pa.Table, column: str, moment: pa.Scalar) -> pa.Table:
    rows = rows.filter(pc.less_equal(rows[column], moment).fill_null(True))
    if not len(rows):
        raise MobilityError("Every user's as_of comes before their first visit. Give a later one.")
    return rows


def _stays(request: Request, card: Card, until: pa.Scalar | None) -> pa.Table:
    """Fixes are cleaned and become stays as in `prepare`, by the model's own rules."""
    from ...prepare.settings import CleanRules, StayRules
    from ...prepare.traces import analyse_traces  # only raw fixes need its kernels

    fixes, rules = request.typed(FIXES), completed(card.stay_rules, {})
    fixes = fixes if until is None else _until(fixes, "time", until)
    traces = analyse_traces(fixes, CleanRules(**rules["clean"]), stays := StayRules(**rules["stays"]), card.timezone)
    request.account(traces.counts)
    if not len(found := traces.stays):
        raise MobilityError(f"The fixes in {request.name} hold no stay of {stays.model_dump()['min_duration']}.")
    if without := traces.users - len(found["user_id"].unique()):
        request.note(f"No prediction for {without:,} users, whose fixes hold no stay")
    schema = row_schema(VISIT_QUERIES)
    found = found if until is not None else with_open_stays(found)
    columns = [found[f.name] if f.name in found.column_names else pa.nulls(len(found), f.type) for f in schema]
    return pa.table(columns, schema=schema)
