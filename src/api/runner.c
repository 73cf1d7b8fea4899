/*
 * runner.c
 *		The private SQL functions that reach our processes and locks (sql/private/30_native.sql).
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_type_d.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "queue/lock.h"
#include "runner/service.h"
#include "runner/slots.h"
#include "store/version.h"

PG_FUNCTION_INFO_V1(backfill_home);
PG_FUNCTION_INFO_V1(backfill_checks_versions);
PG_FUNCTION_INFO_V1(backfill_scheduler_state);
PG_FUNCTION_INFO_V1(backfill_wake_scheduler);
PG_FUNCTION_INFO_V1(backfill_worker_pids);
PG_FUNCTION_INFO_V1(backfill_lock);

/*
 * The views stay readable while the schema waits for its update, but they are the old release's and
 * cannot say why nothing moves. So the functions that they call warn of it, once per statement.
 */
static bool
schema_fits_or_warn(void)
{
	static TimestampTz warned_statement = 0;

	if (version_schema_fits())
		return true;
	if (warned_statement != GetCurrentStatementStartTimestamp())
		version_report_mismatch(WARNING);
	warned_statement = GetCurrentStatementStartTimestamp();
	return false;
}

Datum
backfill_home(PG_FUNCTION_ARGS)
{
	(void) schema_fits_or_warn();
	PG_RETURN_TEXT_P(cstring_to_text(
		psprintf("%llu/%u", (unsigned long long) GetSystemIdentifier(), MyDatabaseId)));
}

/* What matters is that 0.1.0 lacks it (sql/private/31_library.sql). */
Datum
backfill_checks_versions(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}

/*
 * Until the update, 0.1.0's views blame "unknown" on a restart. Any other answer would be worse:
 * they would show work that stands still as running.
 */
Datum
backfill_scheduler_state(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(schema_fits_or_warn() ? service_state() : "unknown"));
}

Datum
backfill_wake_scheduler(PG_FUNCTION_ARGS)
{
	service_wake_at_commit();
	PG_RETURN_VOID();
}

Datum
backfill_worker_pids(PG_FUNCTION_ARGS)
{
	List *workers = slots_survey(false);
	Datum *pids = palloc(list_length(workers) * sizeof(Datum));
	int count = 0;
	ListCell *cell;

	foreach (cell, workers)
	{
		const WorkerView *worker = lfirst(cell);

		if (worker->backfill_id == PG_GETARG_INT64(0) && worker->pid != 0)
			pids[count++] = Int32GetDatum(worker->pid);
	}
	PG_RETURN_ARRAYTYPE_P(construct_array(pids, count, INT4OID, sizeof(int32), true, TYPALIGN_INT));
}

Datum
backfill_lock(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("a change to a backfill");
	lock_backfill(PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}
