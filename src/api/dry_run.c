/*
 * dry_run.c
 *		backfill_dry_run, backfill_diff and backfill_explain: a backfill's SQL in the caller's own
 *		connection.
 *
 * Private SQL says what would be executed (sql/private/53_preview.sql). It is executed here, with
 * no privileges but the caller's, in subtransactions that are rolled back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "api/delegate.h"
#include "api/leftovers.h"
#include "reach/reach.h"
#include "statement/statement.h"
#include "store/identity.h"
#include "store/rows.h"
#include "subtransaction.h"
#include "undo/change_rows.h"

#define MAX_ATTEMPTS 3

PG_FUNCTION_INFO_V1(backfill_dry_run);
PG_FUNCTION_INFO_V1(backfill_diff);
PG_FUNCTION_INFO_V1(backfill_explain);

/* One asset of one interval. */
typedef struct Part
{
	ScriptSource source;
	RunValues values;
	const char *label;
	Jsonb *settings;
	List *depends_on;
	bool excluded;
	bool depends_on_past; /* the backfill does */
	bool asset_depends_on_past;
	bool captures;

	RowCounts rows;
	List *changes; /* if it captures */
	List *lines;
	int64 duration;
	const char *sqlstate;
	const char *error;
} Part;

typedef void (*Action)(Part *part, Script *script);

typedef struct Act
{
	Part *part;
	Action action;
} Act;

static Part *
read_part(const Row *row)
{
	Part *part = palloc(sizeof(Part));

	*part = (Part){.source = {row_text(row, "statement"), row_texts(row, "checks"),
							  row_jsonb(row, "params"), row_bool(row, "skip_unchanged"),
							  row_jsonb(row, "splitting")},
				   .values = {.slice = row_slice(row),
							  .pipeline = row_text(row, "pipeline"),
							  .asset = row_text(row, "asset"),
							  .piece = row_jsonb(row, "piece")},
				   .label = row_text(row, "label"),
				   .settings = row_jsonb(row, "settings"),
				   .depends_on = row_texts(row, "depends_on"),
				   .excluded = row_bool(row, "excluded"),
				   .depends_on_past = row_bool(row, "depends_on_past"),
				   .asset_depends_on_past = row_bool(row, "asset_depends_on_past")};
	return part;
}

/* The caller may be a superuser who has SET ROLE; the SQL must not be able to undo that. */
static void
act(void *arg)
{
	Part *part = ((const Act *) arg)->part;
	Identity previous = identity_assume(GetUserId(), 0);
	Script *script;

	settings_apply(part->settings, GUC_ACTION_SAVE);
	script = script_parse(&part->source);
	((const Act *) arg)->action(part, script);
	script_free(script);
	identity_restore(previous);
}

static void
execute(Part *part, Script *script)
{
	SessionObjects callers = session_objects();

	part->rows = part->captures ? changes_of_script(script, &part->values, &part->changes)
								: script_execute(script, &part->values);
	leftovers_remove(&callers);

	/* That has made all constraints immediate, to check them. The next asset may need to defer. */
	AfterTriggerSetState(&(ConstraintsSetStmt){.type = T_ConstraintsSetStmt, .deferred = true});
}

/* A run would be requeued for this, so it says nothing about the SQL. */
static bool
may_pass_with_new_snapshot(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE && !IsolationUsesXactSnapshot();
}

static ErrorData *
try_with_retries(SubtransactionWork work, void *arg)
{
	ErrorData *error;
	int attempts = 0;

	do
		error = subtransaction_try(work, arg, SUBTRANSACTION_KEEP);
	while (error != NULL && may_pass_with_new_snapshot(error) && ++attempts < MAX_ATTEMPTS);
	return error;
}

/* An error becomes the part's result, unless it is the caller's own cancel. */
static void
try_part(Part *part, Action action)
{
	TimestampTz start = GetCurrentTimestamp();
	const ErrorData *error = try_with_retries(act, &(Act){part, action});

	part->duration = GetCurrentTimestamp() - start;
	if (error == NULL)
		return;
	part->rows.known = false;
	part->sqlstate = pstrdup(unpack_sql_state(error->sqlerrcode));
	part->error = error->message;
}

static const char *
failed_upstream(const Part *part, const List *earlier)
{
	ListCell *cell;
	ListCell *name;

	foreach (cell, earlier)
	{
		const Part *other = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		foreach (name, other->error != NULL ? part->depends_on : NIL)
		{
			if (strcmp(other->values.asset, lfirst(name)) == 0)
				return other->values.asset;
		}
	}
	return NULL;
}

/* The assets of an interval, a list of Part, see each other's writes. */
static void
try_interval(void *parts)
{
	ListCell *cell;

	foreach (cell, (List *) parts)
	{
		Part *part = lfirst(cell);
		const char *upstream = failed_upstream(part, parts);

		/* An excluded asset passes its upstream's failure on, as in a run. */
		if (upstream != NULL && part->error == NULL)
			part->error = psprintf("not executed, since \"%s\" did not succeed", upstream);
		else if (!part->excluded && part->error == NULL)
			try_part(part, execute);
	}
}

static void
return_part(ReturnSetInfo *set, const Part *part)
{
	Interval duration = {.time = part->duration};
	bool unknown = !part->rows.known;
	bool timeless = !part->values.slice.has_interval;
	Datum values[] = {TimestampTzGetDatum(part->values.slice.start),
					  TimestampTzGetDatum(part->values.slice.end),
					  CStringGetTextDatum(part->values.asset),
					  Int64GetDatum(part->rows.inserted),
					  Int64GetDatum(part->rows.updated),
					  Int64GetDatum(part->rows.deleted),
					  Int64GetDatum(part->rows.unchanged),
					  IntervalPGetDatum(&duration),
					  CStringGetTextDatum(part->sqlstate ? part->sqlstate : ""),
					  CStringGetTextDatum(part->error ? part->error : ""),
					  CStringGetTextDatum(part->label)};
	bool nulls[] = {timeless, timeless, false,           unknown,      unknown, unknown,
					unknown,  false,    !part->sqlstate, !part->error, false};

	if (!part->excluded)
		tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
}

typedef struct DryRun
{
	List *rows; /* of Row, an interval's together */
	int next;
	bool sees_past;
	List *failed; /* the assets that have not succeeded in some interval, as String nodes */
	ReturnSetInfo *result;
} DryRun;

static List *
read_interval(DryRun *run)
{
	int64 n = row_int64(list_nth(run->rows, run->next), "n");
	List *parts = NIL;

	for (; run->next < list_length(run->rows); run->next++)
	{
		if (row_int64(list_nth(run->rows, run->next), "n") != n)
			break;
		parts = lappend(parts, read_part(list_nth(run->rows, run->next)));
	}
	return parts;
}

static bool
is_stopped_by_past(const DryRun *run, const Part *part)
{
	if (part->excluded)
		return false;
	if (part->depends_on_past)
		return run->failed != NIL;
	return part->asset_depends_on_past &&
		   list_member(run->failed, makeString(pstrdup(part->values.asset)));
}

static void
try_intervals(void *arg)
{
	DryRun *run = arg;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill_dry_run", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (run->next < list_length(run->rows))
	{
		List *parts = read_interval(run);
		ListCell *cell;

		foreach (cell, parts)
		{
			if (is_stopped_by_past(run, lfirst(cell)))
				((Part *) lfirst(cell))->error =
					"not executed, since an earlier interval did not succeed";
		}
		if (run->sees_past)
			try_interval(parts);
		else
			subtransaction_rehearse(try_interval, parts);
		MemoryContextSwitchTo(caller);
		foreach (cell, parts)
		{
			const Part *part = lfirst(cell);

			if (part->error != NULL)
				run->failed =
					list_append_unique(run->failed, makeString(pstrdup(part->values.asset)));
		}
		MemoryContextSwitchTo(scratch);
		foreach (cell, parts)
			return_part(run->result, lfirst(cell));
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
}

/* With depends_on_past the intervals are rolled back together, so that each sees those before. */
Datum
backfill_dry_run(PG_FUNCTION_ARGS)
{
	DryRun run = {.rows = delegate_call(fcinfo, NULL),
				  .result = (ReturnSetInfo *) fcinfo->resultinfo};
	ListCell *cell;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach (cell, run.rows)
		run.sees_past |= row_bool(lfirst(cell), "depends_on_past") ||
						 row_bool(lfirst(cell), "asset_depends_on_past");
	subtransaction_rehearse(try_intervals, &run);
	return (Datum) 0;
}

typedef struct Diff
{
	List *rows;     /* of Row */
	const Row *row; /* the one at hand */
	int64 room;     /* how many more changes may be returned; negative once there are too many */
	ReturnSetInfo *result;
} Diff;

static void
name_part(void *arg)
{
	const Row *row = arg;

	/* Keys and values are users' data, which does not belong in the log. */
	errcontext("asset \"%s\" of the run %s", row_text(row, "asset"),
			   row_jsonb(row, "splitting") == NULL
				   ? psprintf("for %s", row_text(row, "label"))
				   : psprintf("number %lld", (long long) row_int64(row, "n")));
}

/* The rows become JSON under the caller's own settings, as those of backfill_changes do. */
static void
diff_part(void *arg)
{
	Diff *diff = arg;
	Part *part = read_part(diff->row);
	ChangeSource source = {row_int64(diff->row, "n"), part->label, part->values.asset};
	ErrorContextCallback callback = {error_context_stack, name_part, unconstify(Row *, diff->row)};

	error_context_stack = &callback;
	part->captures = true;
	act(&(Act){part, execute});
	diff->room -= change_rows_return(diff->result, &source, part->changes, diff->room);
	changes_free(part->changes);
	error_context_stack = callback.previous;
}

static void
diff_parts(void *arg)
{
	Diff *diff = arg;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill_diff", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	for (int i = 0; i < list_length(diff->rows) && diff->room >= 0; i++)
	{
		ErrorData *error;

		diff->row = list_nth(diff->rows, i);
		error = row_bool(diff->row, "excluded") ? NULL : try_with_retries(diff_part, diff);
		if (error != NULL)
			ReThrowError(error);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Each run sees those before it, or runs that meet would show other rows than the backfill changes.
 * An error is raised, since the result has no column for it and must not seem to be whole.
 */
Datum
backfill_diff(PG_FUNCTION_ARGS)
{
	List *rows = delegate_call(fcinfo, NULL);
	int max_rows = rows != NIL ? row_int32(linitial(rows), "max_rows") : 0;
	Diff diff = {.rows = rows, .room = max_rows, .result = (ReturnSetInfo *) fcinfo->resultinfo};

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	subtransaction_rehearse(diff_parts, &diff);
	if (diff.room < 0)
		ereport(NOTICE,
				errmsg_plural("showing only the first %d changed row",
							  "showing only the first %d changed rows", max_rows, max_rows),
				errhint("Raise max_rows to see more, or count them with backfill_dry_run."));
	return (Datum) 0;
}

typedef struct Description
{
	Part *part;
	Script *script;
} Description;

static void
describe_extent(void *arg)
{
	Part *part = ((Description *) arg)->part;
	Reach *reach = reach_of_script(((Description *) arg)->script);
	List *lines = extent_describe(reach_extent(reach, &part->values.slice));
	ListCell *cell;

	if (reach_hides_writes(reach))
		lines = lappend(lines, "also does what is not looked into, which makes no run wait");
	if (lines != NIL)
		part->lines = lappend(part->lines, pstrdup(""));
	foreach (cell, lines)
		part->lines = lappend(part->lines, psprintf("-- the run %s", (char *) lfirst(cell)));
}

static void
explain(Part *part, Script *script)
{
	ListCell *cell;
	List *lines = script_explain(script, &part->values);

	foreach (cell, lines)
		part->lines = lappend(part->lines, pstrdup(lfirst(cell)));

	/* Rolling back gives up the locks that analysis takes. */
	subtransaction_rehearse(describe_extent, &(Description){part, script});
}

static void
return_line(ReturnSetInfo *set, const char *line)
{
	tuplestore_putvalues(set->setResult, set->setDesc, (Datum[]){CStringGetTextDatum(line)},
						 (bool[]){false});
}

Datum
backfill_explain(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	List *rows = delegate_call(fcinfo, NULL);
	ListCell *row;
	ListCell *line;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach (row, rows)
	{
		Part *part = read_part(lfirst(row));

		if (part->excluded)
			continue;

		/* An asset may read what only its upstream creates, which must not hide the others. */
		if (part->values.pipeline == NULL)
			act(&(Act){part, explain});
		else
		{
			return_line(set, psprintf("-- asset %s", part->values.asset));
			try_part(part, explain);
		}
		if (part->error != NULL)
			return_line(set, psprintf("-- cannot be explained: %s", part->error));
		foreach (line, part->lines)
			return_line(set, lfirst(line));
	}
	return (Datum) 0;
}
