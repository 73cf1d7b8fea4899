/*
 * slots.c
 *		The life of a worker's slot in shared memory, from its registration to its exit.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "runner/process.h"
#include "runner/registry.h"

/* A worker that has not started by then never will: the postmaster could not fork. */
#define START_WITHIN (30 * SECOND)

/* A worker's own slot. */
static Slot *mine = NULL;

Slot *
slot_own(void)
{
	Assert(mine != NULL);
	return mine;
}

List *
slots_survey(bool reap)
{
	WorkerView *views = palloc(registry_slot_count() * sizeof(WorkerView));
	TimestampTz now = GetCurrentTimestamp();
	Registry *registry = registry_lock();
	List *workers = NIL;
	int count = 0;

	for (int i = 0; i < registry->slot_count; i++)
	{
		Slot *slot = &registry->slots[i];

		if (slot->state == SLOT_FREE || slot->database != MyDatabaseId)
			continue;
		if (slot->state == SLOT_STARTING && now - slot->requested_at > START_WITHIN)
			slot->state = SLOT_EXITED;
		slot->worker.has_exited = slot->state == SLOT_EXITED;
		if (reap || !slot->worker.has_exited)
			views[count++] = slot->worker;
		if (reap && slot->worker.has_exited)
			slot->state = SLOT_FREE;
	}
	registry_unlock();

	for (int i = 0; i < count; i++)
		workers = lappend(workers, &views[i]);
	return workers;
}

/*
 * The postmaster does not say how many of its slots are free. But each background worker that has
 * started owns the latch of a PGPROC from a pool of their own. (The pid of a PGPROC outlasts its
 * process on 15.) And we know which of ours are yet to start.
 */
bool
slots_leave_spare(const Registry *registry)
{
	int taken = 0;

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
		taken += ProcGlobal->allProcs[i].procLatch.owner_pid != 0 &&
				 ProcGlobal->allProcs[i].procgloballist == &ProcGlobal->bgworkerFreeProcs;
	for (int i = 0; i < registry->slot_count; i++)
		taken += registry->slots[i].state == SLOT_STARTING;
	for (int i = 0; i < registry->service_count; i++)
		taken += registry->services[i].served && registry->services[i].latch == NULL;
	return taken + 1 < max_worker_processes;
}

/* Others wait for a slot or do without, but a job of pg_cron's that finds none fails. */
bool
slots_spare_is_needed(void)
{
	const char *setting = GetConfigOption("cron.use_background_workers", true, false);

	return setting != NULL && strcmp(setting, "on") == 0;
}

bool
slots_register(Registry *registry, int64 backfill_id, Oid owner, TimestampTz now)
{
	for (int i = 0; i < registry->slot_count; i++)
	{
		Slot *slot = &registry->slots[i];
		uint32 generation = slot->generation + 1;
		BackgroundWorker worker;

		if (slot->state != SLOT_FREE)
			continue;
		worker = process_describe(backfill_id != 0 ? "worker" : "watcher", Int32GetDatum(i), false);
		worker.bgw_notify_pid = MyProcPid;
		memcpy(worker.bgw_extra, &generation, sizeof(generation));
		if (backfill_id != 0)
			snprintf(worker.bgw_name, BGW_MAXLEN, "backfill worker for backfill %lld",
					 (long long) backfill_id);
		if (!RegisterDynamicBackgroundWorker(&worker, NULL))
			return false;
		*slot = (Slot){.state = SLOT_STARTING,
					   .generation = generation,
					   .database = MyDatabaseId,
					   .requested_at = now,
					   .worker = {.slot = i, .backfill_id = backfill_id, .owner = owner}};
		return true;
	}
	return false;
}

void
slots_interrupt(const WorkerView *worker, Interruption interruption)
{
	Slot *slot = &registry_lock()->slots[worker->slot];

	if (slot->worker.pid == worker->pid && slot->worker.run_id == worker->run_id &&
		slot->worker.token == worker->token)
		slot->interruption = interruption;
	registry_unlock();
}

/* Registered before connecting, so this runs after the last transaction has been rolled back. */
static void
at_worker_exit(int code, Datum unused)
{
	Registry *registry = registry_lock();

	mine->state = SLOT_EXITED;
	mine->worker.exited_at = GetCurrentTimestamp();
	for (int i = 0; i < registry->service_count; i++)
	{
		const Service *service = &registry->services[i];

		if (service->latch != NULL &&
			(service->database == mine->database || service->need.stated_at != 0))
			SetLatch(service->latch);
	}
	if (registry_service(registry, mine->database, false) == NULL)
		mine->state = SLOT_FREE;
	mine = NULL;
	registry_unlock();
}

/*
 * An error that ends the process, FATAL ones included, is seen by nothing but an error context. So
 * every message is noted here, and the last one stands.
 */
static void
note_shortage(void *unused)
{
	if (mine != NULL)
		mine->worker.lacked_resources = slot_is_shortage(geterrcode());
}

bool
slot_is_shortage(int sqlstate)
{
	return sqlstate == ERRCODE_DISK_FULL || sqlstate == ERRCODE_OUT_OF_MEMORY ||
		   sqlstate == ERRCODE_INSUFFICIENT_RESOURCES;
}

bool
slot_attach(Datum argument, Oid *database, WorkerView *self)
{
	static ErrorContextCallback last_message = {.callback = note_shortage};
	Slot *slot = &registry_lock()->slots[DatumGetInt32(argument)];
	uint32 generation;

	memcpy(&generation, MyBgworkerEntry->bgw_extra, sizeof(generation));
	if (slot->state == SLOT_STARTING && slot->generation == generation)
	{
		mine = slot;
		slot->state = SLOT_RUNNING;
		slot->worker.pid = MyProcPid;
		*database = slot->database;
		*self = slot->worker;
	}
	registry_unlock();

	if (mine == NULL)
		return false;
	before_shmem_exit(at_worker_exit, 0);
	error_context_stack = &last_message;
	return true;
}

void
slot_set_extension(Oid extension)
{
	mine->worker.extension = extension;
}

void
slot_note_working(void)
{
	mine->worker.has_worked = true;
}

void
slot_set_claim(int64 run_id, int32 token)
{
	registry_lock();
	mine->worker.run_id = run_id;
	mine->worker.token = token;
	mine->worker.has_claimed |= run_id != 0;
	mine->interruption = INTERRUPTION_NONE;
	registry_unlock();
}

void
slot_set_held(const Reason *reason, int64 by_run)
{
	registry_lock();
	mine->worker.held_by = *reason;
	mine->worker.held_by_run = by_run;
	registry_unlock();
}

void
slot_set_stint(Stint stint)
{
	registry_lock();
	mine->worker.stint = stint;
	registry_unlock();
}

Interruption
slot_interruption(void)
{
	return mine != NULL ? (Interruption) mine->interruption : INTERRUPTION_NONE;
}

void
slot_leave(TimestampTz not_before)
{
	registry_lock();
	mine->state = SLOT_LEAVING;
	mine->worker.left_cleanly = true;
	mine->worker.not_before = not_before;
	registry_unlock();
}
