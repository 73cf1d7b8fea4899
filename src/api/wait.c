/*
 * wait.c
 *		backfill_wait: watch a backfill until it stops.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "store/store.h"
#include "store/version.h"

PG_FUNCTION_INFO_V1(backfill_wait);

#define ERRCODE_BACKFILL_FAILED MAKE_SQLSTATE('B', 'F', '0', '0', '1')
#define ERRCODE_BACKFILL_CANCELLED MAKE_SQLSTATE('B', 'F', '0', '0', '2')
#define ERRCODE_BACKFILL_PAUSED MAKE_SQLSTATE('B', 'F', '0', '0', '3')
#define ERRCODE_BACKFILL_UNKNOWN MAKE_SQLSTATE('B', 'F', '0', '0', '4')
#define ERRCODE_WAIT_TIMEOUT MAKE_SQLSTATE('B', 'F', '0', '0', '5')

#define BAR_WIDTH 20

/* Just after a crash or a restart, a scheduler may be on its way. */
#define UNKNOWN_GRACE USECS_PER_SEC

typedef struct Progress
{
	const char *status;
	const char *waiting_on;
	long long percent;
	const char *estimate; /* "2,000 rows" while batches by key are drawn, and "total" grows */
	long long total;
	long long done;
	long long failed;
	long long running;
	long long seconds_left; /* negative if it is not known */
	bool is_blocked_by_caller;
	List *doubts; /* of char * */
	const char *on_failure_warning;
	const char *owner_problem; /* why its owner cannot connect, or NULL */
} Progress;

typedef struct Wait
{
	long long id;
	bool may_commit;
	TimestampTz started_at;
	TimestampTz deadline;
	TimestampTz shown_at; /* 0 if no progress has been shown */
	TimestampTz known_at;
	char *shown;
} Wait;

static Progress
read_progress(const Wait *wait)
{
	const Row *row =
		store_row("SELECT * FROM backfill_catalog.progress($1, $2, $3)", OID_ARG(GetUserId()),
				  INT64_ARG(wait->id), BOOL_ARG(!wait->may_commit));

	return (Progress){row_text(row, "status"),        row_text(row, "waiting_on"),
					  row_int64(row, "percent"),      row_text(row, "estimate"),
					  row_int64(row, "total"),        row_int64(row, "done"),
					  row_int64(row, "failed"),       row_int64(row, "running"),
					  row_int64(row, "seconds_left"), row_bool(row, "is_blocked_by_caller"),
					  row_texts(row, "doubts"),       row_text(row, "on_failure_warning"),
					  row_text(row, "owner_problem")};
}

static void
append_duration(StringInfo line, long long seconds)
{
	if (seconds < 2 * SECS_PER_MINUTE)
		appendStringInfo(line, "%lld s", seconds);
	else if (seconds < 2 * SECS_PER_HOUR)
		appendStringInfo(line, "%lld min", seconds / SECS_PER_MINUTE);
	else
		appendStringInfo(line, "%lld h %lld min", seconds / SECS_PER_HOUR,
						 seconds % SECS_PER_HOUR / SECS_PER_MINUTE);
}

static char *
describe(const Wait *wait, const Progress *progress)
{
	StringInfoData line;

	initStringInfo(&line);
	appendStringInfo(&line, "backfill %lld [", wait->id);
	for (int i = 0; i < BAR_WIDTH; i++)
		appendStringInfoChar(&line, i < progress->percent * BAR_WIDTH / 100 ? '#' : '-');
	appendStringInfo(&line, "] %lld%%", progress->percent);
	if (progress->total == 0)
		appendStringInfoString(&line, ", no runs");
	else if (progress->estimate != NULL)
		appendStringInfo(&line, " of about %s, %lld %s done", progress->estimate, progress->done,
						 progress->done == 1 ? "run" : "runs");
	else
		appendStringInfo(&line, " %lld/%lld done", progress->done, progress->total);
	if (progress->failed > 0)
		appendStringInfo(&line, ", %lld failed", progress->failed);
	if (progress->running > 0)
		appendStringInfo(&line, ", %lld running", progress->running);
	if (progress->waiting_on != NULL)
		appendStringInfo(&line, ", waiting on %s", progress->waiting_on);
	else if (progress->seconds_left >= 0)
	{
		appendStringInfoString(&line, ", ");
		append_duration(&line, progress->seconds_left);
		appendStringInfoString(&line, " left");
	}
	return line.data;
}

static void
show(Wait *wait, const Progress *progress, bool is_final)
{
	TimestampTz now = GetCurrentTimestamp();
	char *line;

	if (now - wait->shown_at < USECS_PER_SEC ||
		(!is_final && now - wait->started_at < USECS_PER_SEC))
		return;
	line = describe(wait, progress);
	if (strcmp(line, wait->shown) == 0)
		return;
	ereport(NOTICE, errmsg("%s", line));
	wait->shown_at = now;
	wait->shown = repalloc(wait->shown, strlen(line) + 1);
	memcpy(wait->shown, line, strlen(line) + 1);
}

/* Warnings at creation scroll away or go to another session, and now the rows will be used. */
static void
repeat_doubts(const Wait *wait, const Progress *progress)
{
	ListCell *cell;

	foreach (cell, progress->doubts)
		ereport(WARNING, errmsg("backfill %lld may have left wrong rows: %s", wait->id,
								(char *) lfirst(cell)));
	if (progress->on_failure_warning != NULL && strcmp(progress->status, "failed") == 0)
		ereport(WARNING, errmsg("backfill %lld: %s", wait->id, progress->on_failure_warning));
}

/* For use in ereport(). Resuming and retrying are refused while the owner cannot connect. */
static int
hint_at(const Progress *progress, const char *remedy)
{
	if (progress->owner_problem != NULL)
		return errhint("It cannot go on, since %s.", progress->owner_problem);
	return errhint("%s", remedy);
}

static void
raise_outcome(long long id, const Progress *progress)
{
	if (strcmp(progress->status, "failed") == 0)
	{
		const Row *failure = store_row("SELECT backfill_catalog.first_failure($1) AS error,"
									   " backfill_catalog.failure_hint($1) AS hint",
									   INT64_ARG(id));

		ereport(ERROR, errcode(ERRCODE_BACKFILL_FAILED),
				errmsg("backfill %lld failed: %s", id, row_text(failure, "error")),
				errdetail("%lld of %lld runs failed.", progress->failed, progress->total),
				hint_at(progress, row_text(failure, "hint")));
	}
	if (strcmp(progress->status, "cancelled") == 0)
		ereport(
			ERROR, errcode(ERRCODE_BACKFILL_CANCELLED), errmsg("backfill %lld was cancelled", id),
			hint_at(progress, psprintf("backfill_retry(%lld) requeues the cancelled runs.", id)));
	if (strcmp(progress->status, "paused") == 0)
		ereport(ERROR, errcode(ERRCODE_BACKFILL_PAUSED), errmsg("backfill %lld is paused", id),
				hint_at(progress, psprintf("backfill_resume(%lld) carries on.", id)));
	if (strcmp(progress->status, "unknown") == 0)
		ereport(ERROR, errcode(ERRCODE_BACKFILL_UNKNOWN),
				errmsg("the status of backfill %lld is unknown: no scheduler knows of it", id),
				hint_at(progress, psprintf("Call %s.", progress->waiting_on)));
}

static void
refuse_transaction(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("backfill_wait cannot wait in a transaction that %s", reason),
			errdetail("It cannot commit inside a transaction block or a function. Statements that "
					  "are sent in one string are a block, even with autocommit on."),
			errhint("Commit first, and then send the CALL on its own."));
}

/* Returns whether the backfill has succeeded, and raises an error if it never will. */
static bool
look(Wait *wait)
{
	Progress progress = read_progress(wait);
	TimestampTz now = GetCurrentTimestamp();
	bool is_moving =
		strcmp(progress.status, "running") == 0 || strcmp(progress.status, "queued") == 0;

	if (strcmp(progress.status, "unknown") != 0)
		wait->known_at = now;
	else if (now - wait->known_at < UNKNOWN_GRACE && now < wait->deadline)
		return false;

	if (!is_moving)
	{
		show(wait, &progress, true);
		repeat_doubts(wait, &progress);
		raise_outcome(wait->id, &progress);
		return true;
	}

	if (!wait->may_commit && TransactionIdIsValid(GetTopTransactionIdIfAny()))
		refuse_transaction("has written");
	if (!wait->may_commit && IsolationUsesXactSnapshot())
		refuse_transaction("keeps one snapshot");
	if (progress.is_blocked_by_caller)
		refuse_transaction("holds a lock that a run needs");
	if (now >= wait->deadline)
		ereport(ERROR, errcode(ERRCODE_WAIT_TIMEOUT),
				errmsg("timed out waiting for backfill %lld", wait->id),
				progress.estimate != NULL
					? errdetail("It is still %s, and about %lld%% done.", progress.status,
								progress.percent)
					: errdetail("It is still %s, with %lld of %lld runs done.", progress.status,
								progress.done, progress.total));
	show(wait, &progress, false);
	return false;
}

/* A short backfill is seen to end at once, and a long one is asked ten times a second. */
static void
nap(const Wait *wait)
{
	int64 waited_ms = (GetCurrentTimestamp() - wait->started_at) / 1000;

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 (long) Min(2 + waited_ms / 100, 100), PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

static TimestampTz
deadline_of(FunctionCallInfo fcinfo, TimestampTz now)
{
	TimestampTz deadline;

	if (PG_ARGISNULL(1))
		return DT_NOEND;
	deadline = DatumGetTimestampTz(
		DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(now), PG_GETARG_DATUM(1)));
	if (deadline < now)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("timeout must not be negative"));
	return deadline;
}

/*
 * End the transaction, which releases its snapshot. The next only reads the progress, so it needs
 * no isolation. At SERIALIZABLE its predicate locks could make it, or a run, fail to serialize.
 */
static void
begin_next_look(void)
{
	SPI_commit();
	(void) set_config_option("transaction_isolation", "read committed", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
}

static void
check_arguments(FunctionCallInfo fcinfo)
{
	/* Until the extension is updated, the procedure has no third argument. */
	version_require_schema();
	if (PG_ARGISNULL(0) && PG_ARGISNULL(2))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("backfill_id must not be null, unless an idempotency_key is given"));
	if (!PG_ARGISNULL(0) && !PG_ARGISNULL(2))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("backfill_id and idempotency_key cannot both be given"));
}

static int64
find_by_key(const char *key)
{
	return row_int64(store_row("SELECT backfill_catalog.find_by_key($1, $2) AS id",
							   OID_ARG(GetUserId()), text_arg(key)),
					 "id");
}

Datum
backfill_wait(PG_FUNCTION_ARGS)
{
	TimestampTz now = GetCurrentTimestamp();
	Wait wait = {.id = PG_GETARG_INT64(0),
				 .may_commit = fcinfo->context != NULL && IsA(fcinfo->context, CallContext) &&
							   !castNode(CallContext, fcinfo->context)->atomic &&
							   !IsSubTransaction(),
				 .started_at = now,
				 .deadline = deadline_of(fcinfo, now),
				 .known_at = now};
	MemoryContext scratch;
	const char *key;

	check_arguments(fcinfo);

	/* Copied now, since after a commit a TOASTed value could no longer be read. */
	key = PG_ARGISNULL(2) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(2));
	SPI_connect_ext(wait.may_commit ? SPI_OPT_NONATOMIC : 0);
	wait.shown = pstrdup("");
	scratch = AllocSetContextCreate(CurrentMemoryContext, "backfill_wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(scratch);
	if (wait.may_commit)
		begin_next_look();
	if (key != NULL)
		wait.id = find_by_key(key);
	while (!look(&wait))
	{
		if (wait.may_commit)
			begin_next_look();
		nap(&wait);
		MemoryContextSwitchTo(scratch);
		MemoryContextReset(scratch);
	}

	/* A procedure that called this goes on in a transaction at the session's own level. */
	if (wait.may_commit)
		SPI_commit();
	SPI_finish();
	PG_RETURN_VOID();
}
