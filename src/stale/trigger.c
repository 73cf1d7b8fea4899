/*
 * trigger.c
 *		The trigger of watched tables, which notes the positions of the rows that change.
 *
 * It runs in every writer and must not make one fail. So whatever it cannot place in time counts as
 * a change to the whole table, and a trigger whose source is gone does nothing.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "invalidations.h"
#include "stale/log.h"
#include "stale/log_table.h"
#include "store/store.h"

PG_FUNCTION_INFO_V1(backfill_note_change);

/* What one trigger on one table or partition watches. */
typedef struct Watched
{
	Oid trigger; /* the key in "known" */
	bool has_source;
	int64 source_id;
	AttrNumber column; /* InvalidAttrNumber if rows cannot be placed in time */
	Oid type;
	Line line;
} Watched;

bool
is_watch_trigger(Oid function)
{
	const char *name = get_func_name(function);

	return name != NULL && strcmp(name, "note_change") == 0 &&
		   get_func_namespace(function) == get_namespace_oid(CATALOG_SCHEMA, true);
}

/* Someone who may create the trigger on a table of their own must not make others' work stale. */
static bool
belongs_to(Relation table, Oid source)
{
	Oid row_type = get_rel_type_id(source);

	return RelationGetRelid(table) == source ||
		   (OidIsValid(row_type) && typeInheritsFrom(table->rd_rel->reltype, row_type));
}

static Watched
describe(const Trigger *trigger, Relation table)
{
	Watched watched = {trigger->tgoid};
	LoggedSource source;
	AttrNumber column;
	char generated;

	watched.source_id = trigger->tgnargs == 1 ? strtoi64(trigger->tgargs[0], NULL, 10) : 0;
	source = log_find_source(watched.source_id);
	watched.has_source = belongs_to(table, source.relation);
	column = get_attnum(RelationGetRelid(table), NameStr(source.time_column));
	if (column <= 0)
		return watched;
	watched.type = getBaseType(get_atttype(RelationGetRelid(table), column));
	watched.line = line_of(watched.type);

	/* A virtual generated column is NULL in the rows that triggers get. */
	generated = get_attgenerated(RelationGetRelid(table), column);
	if (watched.line != LINE_NONE && (!generated || generated == ATTRIBUTE_GENERATED_STORED))
		watched.column = column;
	return watched;
}

/* Whatever changes a source or its column also invalidates its tables. */
static Watched
look_up(const Trigger *trigger, Relation table)
{
	static HTAB *known = NULL;
	static uint64 known_as_of = 0;
	Watched *entry;
	Watched watched;

	if (known_as_of != invalidations_received().relations)
	{
		HTAB *outdated = known;

		known = hash_create("backfill watched tables", 16,
							&(HASHCTL){.keysize = sizeof(Oid), .entrysize = sizeof(Watched)},
							HASH_ELEM | HASH_BLOBS);
		known_as_of = invalidations_received().relations;
		hash_destroy(outdated);
	}
	entry = hash_search(known, &trigger->tgoid, HASH_FIND, NULL);
	if (entry != NULL)
		return *entry;

	/* A restore of data alone can bring a missing source back, and invalidates nothing. */
	watched = describe(trigger, table);
	if (watched.has_source)
		*(Watched *) hash_search(known, &trigger->tgoid, HASH_ENTER, NULL) = watched;
	return watched;
}

/*
 * How many positions make a minute, if the number is the time of this transaction, give or take a
 * day, in seconds since 1970 or in finer units down to a billion positions a second. Otherwise 1.
 */
static int64
minute_of_epoch(int64 position, int64 positions_in_one)
{
	int64 now = timestamptz_to_time_t(GetCurrentTransactionStartTimestamp());

	for (int64 second = positions_in_one; second <= 1000000000; second *= 1000)
	{
		if (position > (now - SECS_PER_DAY) * second && position < (now + SECS_PER_DAY) * second)
			return SECS_PER_MINUTE * second;
	}
	return 1;
}

/*
 * Widen a position to its whole minute, so that steady writes give the same range again and again.
 * The time in other numbers and in texts is not known, and neither is what else they would run
 * into.
 */
static Range
widen(int64 position, Line line)
{
	int64 minute = 1;
	int64 past;

	if (line >= LINE_LOCAL && IS_VALID_TIMESTAMP(position))
		minute = USECS_PER_MINUTE;
	else if (line == LINE_INTEGER || line == LINE_FRACTION)
		minute = minute_of_epoch(position, line == LINE_FRACTION ? FRACTION_UNIT : 1);
	past = position % minute;
	if (past < 0)
		past += minute;
	return (Range){position - past, position - past + (minute - 1)};
}

static void
note_row(const Watched *watched, TupleTableSlot *row)
{
	Range range = RANGE_ALL;

	if (watched->column != InvalidAttrNumber)
	{
		bool is_null;
		Datum value = slot_getattr(row, watched->column, &is_null);

		range =
			is_null ? (Range){PG_INT64_MIN, PG_INT64_MIN} : range_of_stored(value, watched->type);
	}
	if (range.low == range.high)
		range = widen(range.low, watched->line);
	source_log_note(watched->source_id, range.low, range.high);
}

static void
note_truncation(const Watched *watched, Oid table)
{
	Range bounds = source_bounds_of(table, get_attname(table, watched->column, true));

	source_log_note(watched->source_id, bounds.low, bounds.high);
}

Datum
backfill_note_change(PG_FUNCTION_ARGS)
{
	const TriggerData *event = (TriggerData *) fcinfo->context;
	Watched *watched;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(event->tg_event) ||
		!(TRIGGER_FIRED_FOR_ROW(event->tg_event) || TRIGGER_FIRED_BY_TRUNCATE(event->tg_event)))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("note_change must be fired after each row or after TRUNCATE"));

	/* This lasts for one statement, during which the table cannot be altered. */
	watched = fcinfo->flinfo->fn_extra;
	if (watched == NULL)
	{
		watched = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(Watched));
		*watched = look_up(event->tg_trigger, event->tg_relation);
		fcinfo->flinfo->fn_extra = watched;
	}
	if (!watched->has_source)
		return PointerGetDatum(NULL);

	if (TRIGGER_FIRED_BY_TRUNCATE(event->tg_event))
		note_truncation(watched, RelationGetRelid(event->tg_relation));
	else
		note_row(watched, event->tg_trigslot);
	if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
		note_row(watched, event->tg_newslot);
	return PointerGetDatum(NULL);
}
