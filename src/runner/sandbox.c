/*
 * sandbox.c
 *		A worker's transactions of users' SQL, which leave nothing behind in the session.
 *
 * The worker is connected as the owner, so there are no privileges to regain by RESET ROLE. What
 * this guards is the next run, and the bookkeeping at the end of this one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/prepare.h"
#include "commands/sequence.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"

#include "clip.h"
#include "compat.h"
#include "runner/process.h"
#include "runner/sandbox.h"
#include "runner/watchdog.h"
#include "store/identity.h"
#include "store/store.h"

static Jsonb *configured = NULL;
static int guc_level;

void
sandbox_start(const char *application_name)
{
	process_configure(application_name);

	/* The server leaves these out of background workers, and they may be there to restrain. */
	store_begin();
	process_session_preload_libraries();
	store_commit(false);
	watchdog_start();
}

void
sandbox_configure(Jsonb *settings)
{
	if (configured != NULL && VARSIZE(configured) == VARSIZE(settings) &&
		memcmp(configured, settings, VARSIZE(settings)) == 0)
		return;

	store_begin();
	settings_apply(settings, GUC_ACTION_SET);
	store_commit(false);

	if (configured != NULL)
		pfree(configured);
	configured = NULL;
	configured = MemoryContextAlloc(TopMemoryContext, VARSIZE(settings));
	memcpy(configured, settings, VARSIZE(settings));
}

void
sandbox_begin(Jsonb *settings, int64 timeout)
{
	watchdog_arm(timeout);
	sandbox_configure(settings);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();

	/* Outside a block, Citus lets a statement that writes one shard commit there on its own. */
	BeginImplicitTransactionBlock();
	guc_level = NewGUCNestLevel();
}

/*
 * The transaction's modes are settings too. Its isolation level must stay what its snapshot was
 * taken for, whereas a run that was read-only still has its success to record.
 */
static void
undo_settings(void)
{
	int isolation = XactIsoLevel;
	bool deferrable = XactDeferrable;

	AtEOXact_GUC(false, guc_level);
	XactIsoLevel = isolation;
	XactDeferrable = deferrable;
	XactReadOnly = false;
}

void
sandbox_seal(void)
{
	/* A cursor WITH HOLD would run at the commit, and outlive it. */
	AfterTriggerFireDeferred();
	PortalHashTableDeleteAll();
	if (watchdog_disarm() != INTERRUPTION_NONE)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("canceling attempt"));

	undo_settings();
	if (MyXactFlags & XACT_FLAGS_ACCESSEDTEMPNAMESPACE)
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		ResetTempTableNamespace();
		PopActiveSnapshot();
	}
	Assert(!ActiveSnapshotSet());
	EndImplicitTransactionBlock();
}

/* These survive a rollback too. */
void
sandbox_tidy(void)
{
	DropAllPreparedStatements();
	ResetSequenceCaches();
	LockReleaseSession(USER_LOCKMETHOD);
}

Failure
sandbox_recover(MemoryContext context)
{
	Failure failure = {.interruption = watchdog_disarm()};

	failure.error = process_recover(context);
	clip_mend_message(failure.error->message);
	clip_mend_message(failure.error->detail);
	clip_mend_message(failure.error->context);
	sandbox_tidy();
	return failure;
}
