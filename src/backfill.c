/*
 * backfill.c
 *		Start-up of the library, and its settings.
 */
#include "postgres.h"

#include <limits.h>

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/datetime.h"
#include "utils/guc.h"

#include "runner/launcher.h"
#include "runner/origin.h"
#include "settings.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void); /* NOLINT(bugprone-reserved-identifier) */

int backfill_max_workers;
bool backfill_strict;

/* These are read by SQL. */
static int max_runs;
static char *retention;
static char *late_after;
static bool gentle;

/* interval_in would raise an error, which the postmaster must not when it reloads. */
static bool
check_interval(char **value, void **extra, GucSource source)
{
	char buffer[256];
	char *fields[MAXDATEFIELDS];
	int types[MAXDATEFIELDS];
	struct pg_itm_in parts;
	int count;
	int kind;

	if (ParseDateTime(*value, buffer, sizeof(buffer), fields, types, MAXDATEFIELDS, &count) == 0 &&
		DecodeInterval(fields, types, count, INTERVAL_FULL_RANGE, &kind, &parts) == 0 &&
		kind == DTK_DELTA && parts.tm_usec >= 0 && parts.tm_mday >= 0 && parts.tm_mon >= 0 &&
		parts.tm_year >= 0)
		return true;
	GUC_check_errdetail("It must be an interval that is not negative, such as \"30 days\".");
	return false;
}

static void
define_settings(void)
{
	DefineCustomIntVariable(
		"backfill.max_workers", "Sets the most workers that execute runs, in the whole cluster.",
		"With 0, no run starts. Each database with work also takes a slot for its scheduler.",
		&backfill_max_workers, Max(max_worker_processes / 2, 1), 0, INT_MAX, PGC_SIGHUP, 0, NULL,
		NULL, NULL);
	DefineCustomIntVariable("backfill.max_runs", "Sets the most runs that a backfill may have.",
							NULL, &max_runs, 1000000, 1, INT_MAX, PGC_SUSET, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("backfill.retention",
							   "Sets how long successful scheduled backfills are kept.", NULL,
							   &retention, "30 days", PGC_SUSET, 0, check_interval, NULL, NULL);
	DefineCustomStringVariable(
		"backfill.late_after", "Sets how overdue a pipeline may be before backfill_health says so.",
		NULL, &late_after, "3 minutes", PGC_USERSET, 0, check_interval, NULL, NULL);
	DefineCustomBoolVariable("backfill.strict", "Refuses SQL that gets a warning about wrong rows.",
							 NULL, &backfill_strict, false, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("backfill.gentle", "Sets whether new backfills are gentle by default.",
							 NULL, &gentle, false, PGC_USERSET, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("backfill");
}

void
_PG_init(void) /* NOLINT(bugprone-reserved-identifier) */
{
	origin_check();
	define_settings();
	if (process_shared_preload_libraries_in_progress && !IsBinaryUpgrade)
		launcher_register();
}
