/*
 * launcher.c
 *		Resuming work unaided after a restart or a promotion, when the library is preloaded.
 *
 * Only a database's own scheduler can tell whether it has work, so each gets one, and most exit at
 * once. The launcher stays, so that it is restarted after a crash and can start the schedulers that
 * found no slot. It never connects: the list of databases is read by a short-lived sweeper.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "runner/launcher.h"
#include "runner/process.h"
#include "runner/service.h"

PGDLLEXPORT void backfill_launcher_main(Datum unused);
PGDLLEXPORT void backfill_sweeper_main(Datum unused);

#define BUSY_NAP (20 * MILLISECOND)

void
launcher_register(void)
{
	BackgroundWorker launcher = process_describe("launcher", 0, true);

	launcher.bgw_flags = BGWORKER_SHMEM_ACCESS;
	RegisterBackgroundWorker(&launcher);
}

static bool
is_gone(BackgroundWorkerHandle *process)
{
	pid_t pid;

	return process == NULL || GetBackgroundWorkerPid(process, &pid) == BGWH_STOPPED;
}

void
backfill_launcher_main(Datum unused)
{
	BackgroundWorker sweeper = process_describe("sweeper", 0, false);
	BackgroundWorkerHandle *sweeping = NULL;

	process_accept_signals();
	service_note_launcher();
	for (int round = 0;; round = (round + 1) % (int) (SECOND / BUSY_NAP))
	{
		bool is_busy = service_start_wanted() || !service_is_swept();

		if (round == 0 && is_gone(sweeping) && !service_is_swept())
			RegisterDynamicBackgroundWorker(&sweeper, &sweeping);
		process_nap(is_busy ? BUSY_NAP : SECOND);
	}
}

static List *
list_databases(void)
{
	List *databases = NIL;
	Relation relation;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	relation = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(relation, 0, NULL);
	MemoryContextSwitchTo(TopMemoryContext);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		/* A limit below -1 marks a database whose DROP was interrupted. */
		if (database->datallowconn && database->datconnlimit >= -1)
			databases = lappend_oid(databases, database->oid);
	}
	table_endscan(scan);
	table_close(relation, AccessShareLock);
	CommitTransactionCommand();
	return databases;
}

void
backfill_sweeper_main(Datum unused)
{
	ListCell *cell;
	List *databases;

	process_accept_signals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	databases = list_databases();
	foreach (cell, databases)
	{
		while (!service_want(lfirst_oid(cell)))
			process_nap(BUSY_NAP);
	}
	service_note_swept();
}
