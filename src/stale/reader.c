/*
 * reader.c
 *		An asset as it is defined now, with what is needed to tell which of its intervals read what.
 *
 * This reach is not the one that orders a backfill's runs. That may be of older SQL, and includes
 * the checks, which decide nothing about the rows that are written.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "invalidations.h"
#include "reach/changes.h"
#include "stale/reader.h"
#include "store/store.h"
#include "subtransaction.h"

/* A worker asks before every attempt, so a reach is kept until a catalog or the asset changes. */
typedef struct KeptReach
{
	int64 dataset_id;
	MemoryContext context; /* of the next two */
	char *definition;
	Reach *reach;
	Invalidations as_of;
	HTAB *extents; /* of KeptExtent, in a context of their own within that one */
	MemoryContext extents_context;
} KeptReach;

typedef struct KeptExtent
{
	TimestampTz start;
	const Extent *extent;
} KeptExtent;

#define MOST_EXTENTS 50000

static HTAB *kept_reaches = NULL;

typedef struct Reading
{
	ScriptSource source;
	char *text;
} Reading;

static void
read_reach(void *argument)
{
	Reading *reading = argument;
	Script *script = script_parse(&reading->source);

	reading->text = reach_to_text(reach_of_script(script));
	script_free(script);
}

static KeptReach *
find_kept(int64 dataset_id)
{
	KeptReach *kept;
	bool found;

	if (kept_reaches == NULL)
		kept_reaches =
			hash_create("backfill readers", 16,
						&(HASHCTL){.keysize = sizeof(int64), .entrysize = sizeof(KeptReach)},
						HASH_ELEM | HASH_BLOBS);
	kept = hash_search(kept_reaches, &dataset_id, HASH_ENTER, &found);
	if (!found)
		*kept = (KeptReach){dataset_id};
	return kept;
}

static void
keep(KeptReach *kept, const char *definition, const char *text, Invalidations as_of)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill reader", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	KeptReach new = {kept->dataset_id, context, pstrdup(definition), reach_from_text(text), as_of};

	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, TopMemoryContext);
	if (kept->context != NULL)
		MemoryContextDelete(kept->context);
	*kept = new;
}

static char *
jsonb_as_text(Jsonb *value)
{
	return value == NULL ? "" : JsonbToCString(NULL, &value->root, (int) VARSIZE(value));
}

/* NULL if the SQL cannot be analysed. */
static Reach *
find_reach(KeptReach *kept, const Row *row, Jsonb *settings, bool may_guess)
{
	static Reach unknown = {.hides_writes = true};
	Reading reading = {{row_text(row, "statement"), NIL, row_jsonb(row, "params"), true}};
	const char *definition =
		psprintf("%u %s %s %s %s", GetUserId(), row_text(row, "schedule"), jsonb_as_text(settings),
				 jsonb_as_text(reading.source.params), reading.source.sql);
	bool is_kept = kept->reach != NULL && strcmp(kept->definition, definition) == 0;
	Invalidations now = invalidations_received();
	ErrorData *error;

	if (is_kept && memcmp(&kept->as_of, &now, sizeof(now)) == 0)
		return kept->reach;
	error = subtransaction_try(read_reach, &reading, SUBTRANSACTION_ROLL_BACK);
	if (error == NULL)
		keep(kept, definition, reading.text, now);
	else if (!subtransaction_error_is_passing(error))
		return NULL;
	else if (!is_kept && !may_guess)
		ReThrowError(error);
	return error == NULL || is_kept ? kept->reach : &unknown;
}

Reader *
reader_from_row(const Row *row, Jsonb *settings, bool may_guess)
{
	Reader *reader = palloc(sizeof(Reader));
	KeptReach *kept = find_kept(row_int64(row, "dataset_id"));

	*reader = (Reader){.asset = {.reach = find_reach(kept, row, settings, may_guess),
								 .reads_back = row_interval(row, "reads_back"),
								 .reads_ahead = row_interval(row, "reads_ahead"),
								 .depends_on_past = row_bool(row, "depends_on_past"),
								 .is_unordered = row_bool(row, "is_unordered")},
					   .kept = kept,
					   .cron = cron_parse(row_text(row, "schedule")),
					   .zone = zone_lookup(row_text(row, "timezone"))};
	reader->is_unreadable = reader->asset.reach == NULL;
	reader->is_broken = !reader->is_unreadable && reach_is_provisional(reader->asset.reach) &&
						row_bool(row, "was_analyzed");
	return reader;
}

Slice
reader_interval(Reader *reader, TimestampTz at)
{
	Span span = interval_holding(&reader->cron, reader->zone, at, 0);

	return slice_of_interval(span.start, span.end);
}

static void
forget_extents(KeptReach *kept)
{
	kept->extents = NULL;
	if (kept->extents_context == NULL)
		kept->extents_context =
			AllocSetContextCreate(kept->context, "backfill extents", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(kept->extents_context);
	kept->extents = hash_create("backfill extents", 64,
								&(HASHCTL){.keysize = sizeof(TimestampTz),
										   .entrysize = sizeof(KeptExtent),
										   .hcxt = kept->extents_context},
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

/* These are kept: a limit may call the owner's functions, and near changes ask about one run. */
const Extent *
reader_extent(Reader *reader, TimestampTz at)
{
	KeptReach *kept = reader->kept;
	const KeptExtent *known =
		kept->extents != NULL ? hash_search(kept->extents, &at, HASH_FIND, NULL) : NULL;
	Slice run = known != NULL ? known->extent->slice : reader_interval(reader, at);
	MemoryContext caller;
	const Extent *extent;

	Assert(reader->asset.reach == kept->reach);
	if (known == NULL && kept->extents != NULL)
		known = hash_search(kept->extents, &run.start, HASH_FIND, NULL);
	if (known != NULL)
		return known->extent;

	if (kept->extents == NULL || hash_get_num_entries(kept->extents) >= MOST_EXTENTS)
		forget_extents(kept);
	caller = MemoryContextSwitchTo(kept->extents_context);
	extent = reach_extent(kept->reach, &run);
	MemoryContextSwitchTo(caller);
	((KeptExtent *) hash_search(kept->extents, &run.start, HASH_ENTER, NULL))->extent = extent;
	return extent;
}

Span
reader_horizon(Reader *reader)
{
	const Row *row = store_row("SELECT * FROM backfill_catalog.horizon($1)",
							   INT64_ARG(reader->kept->dataset_id));

	return (Span){row_int64(row, "span_start"), row_int64(row, "span_end")};
}

List *
reader_writes(Reader *reader, Slice span, const List *staged)
{
	Reach *reach = reader->asset.reach;
	Slice run = reader_interval(reader, span.start);
	Extent *extent = reach_extent(reach, &run);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill writes", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (run.end < span.end)
	{
		CHECK_FOR_INTERRUPTS();
		run = reader_interval(reader, run.end);
		extent_widen(extent, reach_extent(reach, &run));
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return extent_writes_to_texts(reach, extent, staged);
}
