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
#include "subtransaction.h"

/* A worker asks before every attempt, so a reach is kept until a catalog or the asset changes. */
typedef struct KeptReach
{
	int64 dataset_id;
	MemoryContext context; /* of the next two */
	char *definition;
	Reach *reach;
	Invalidations as_of;
} KeptReach;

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

	/* A function that a limit calls may have led here, while the old reach is being evaluated. */
	if (kept->context != NULL)
		MemoryContextSetParent(kept->context, TopTransactionContext);
	*kept = new;
}

static char *
jsonb_as_text(Jsonb *value)
{
	return value == NULL ? "" : JsonbToCString(NULL, &value->root, (int) VARSIZE(value));
}

/* NULL if the SQL cannot be analysed. */
static Reach *
find_reach(const Row *row, Jsonb *settings, bool may_guess)
{
	static Reach unknown = {.hides_writes = true};
	Reading reading = {{row_text(row, "statement"), NIL, row_jsonb(row, "params"), true}};
	const char *definition = psprintf("%u %s %s %s", GetUserId(), jsonb_as_text(settings),
									  jsonb_as_text(reading.source.params), reading.source.sql);
	KeptReach *kept = find_kept(row_int64(row, "dataset_id"));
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

	*reader = (Reader){.asset = {.reach = find_reach(row, settings, may_guess),
								 .reads_back = row_interval(row, "reads_back"),
								 .reads_ahead = row_interval(row, "reads_ahead"),
								 .depends_on_past = row_bool(row, "depends_on_past"),
								 .is_unordered = row_bool(row, "is_unordered")},
					   .cron = cron_parse(row_text(row, "schedule")),
					   .zone = zone_lookup(row_text(row, "timezone"))};
	reader->is_unreadable = reader->asset.reach == NULL;
	return reader;
}

Slice
reader_interval(Reader *reader, TimestampTz at)
{
	Span span = interval_holding(&reader->cron, reader->zone, at, 0);

	return slice_of_interval(span.start, span.end);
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
