/*
 * process.c
 *		What the launcher, schedulers and workers have in common.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "runner/origin.h"
#include "runner/process.h"

#define RESTART_SECONDS 1

BackgroundWorker
process_describe(const char *role, Datum argument, bool restarts)
{
	BackgroundWorker process = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = restarts ? RESTART_SECONDS : BGW_NEVER_RESTART,
		.bgw_library_name = "backfill",
		.bgw_main_arg = argument,
	};

	snprintf(process.bgw_type, BGW_MAXLEN, "backfill %s", role);
	snprintf(process.bgw_name, BGW_MAXLEN, "backfill %s", role);
	snprintf(process.bgw_function_name, BGW_MAXLEN, "backfill_%s_main", role);
	origin_stamp(&process);
	return process;
}

void
process_accept_signals(void)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
}

void
process_check_signals(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

void
process_nap(int64 duration)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 (long) ((Max(duration, 0) + MILLISECOND - 1) / MILLISECOND),
					 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	process_check_signals();
}

void
process_override(const char *setting, const char *value)
{
	/* Not every version has every setting. */
	if (GetConfigOption(setting, true, false) != NULL)
		SetConfigOption(setting, value, PGC_SUSET, PGC_S_OVERRIDE);
}

void
process_configure(const char *application_name)
{
	process_override("application_name", application_name);
	process_override("role", "none");
	process_override("exit_on_error", "off");

	/* The server applies statement_timeout to clients only, but this to every process. */
	process_override("transaction_timeout", "0");
}

ErrorData *
process_recover(MemoryContext context)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();
	AbortOutOfAnyTransaction();
	MemoryContextSwitchTo(context);
	QueryCancelPending = false;
	RESUME_INTERRUPTS();
	return error;
}
