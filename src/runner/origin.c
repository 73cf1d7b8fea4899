/*
 * origin.c
 *		Telling this library's processes from those of another version.
 *
 * Unless the library is preloaded, a new process loads whichever one is on disk. So once the files
 * have been replaced, a scheduler of the old version starts workers of the new. Their argument is a
 * slot in shared memory that they cannot read, and the scheduler would take them for workers that
 * keep failing to start, and fail the backfill. So such a worker terminates that scheduler, which
 * the postmaster then restarts with the new library.
 *
 * Any version may ask for a scheduler, whose argument must therefore always be its database.
 */
#include "postgres.h"

#include <signal.h>

#include "storage/ipc.h"

#include "runner/origin.h"
#include "runner/registry.h"
#include "store/version.h"
#include "version.inc"

/* 0.1.0 left these bytes zero. */
#define STAMP_OFFSET (BGW_EXTRALEN / 2)

void
origin_stamp(BackgroundWorker *process)
{
	strlcpy(process->bgw_extra + STAMP_OFFSET, BACKFILL_VERSION, BGW_EXTRALEN - STAMP_OFFSET);
}

static bool
is_scheduler(const char *type)
{
	return type != NULL && strcmp(type, "backfill scheduler") == 0;
}

void
origin_check(void)
{
	const BackgroundWorker *self = MyBgworkerEntry;

	if (self == NULL || strcmp(self->bgw_library_name, "backfill") != 0 ||
		is_scheduler(self->bgw_type) ||
		strcmp(self->bgw_extra + STAMP_OFFSET, BACKFILL_VERSION) == 0)
		return;

	ereport(LOG, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("backfill's library was replaced by version %s while its scheduler was running",
				   BACKFILL_VERSION),
			errdetail("That scheduler is stopped, and no more workers start until the update."),
			errhint(VERSION_UPDATE_HINT));

	/* Another of its workers may have ended it already. */
	if (self->bgw_notify_pid != 0 &&
		is_scheduler(GetBackgroundWorkerTypeByPid(self->bgw_notify_pid)))
		(void) kill(self->bgw_notify_pid, SIGTERM);
	proc_exit(0);
}

bool
origin_is_ours(int pid)
{
	const Registry *registry = registry_lock();
	bool found = false;

	for (int i = 0; i < registry->service_count; i++)
	{
		const Latch *scheduler = registry->services[i].latch;

		found |= scheduler != NULL && scheduler->owner_pid == pid;
	}
	for (int i = 0; i < registry->slot_count; i++)
		found |= registry->slots[i].state != SLOT_FREE && registry->slots[i].worker.pid == pid;
	registry_unlock();
	return found;
}
