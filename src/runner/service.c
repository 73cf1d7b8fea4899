/*
 * service.c
 *		Seeing to it that each database with work has one scheduler.
 *
 * A scheduler is registered with a restart time, so the postmaster brings it back after it has been
 * terminated and after a crash. Only exiting with status 0 ends that.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "runner/fairness.h"
#include "runner/load.h"
#include "runner/process.h"
#include "runner/registry.h"
#include "runner/service.h"

/* For a scheduler that gives its slot up while its backfills only wait. */
#define LONGEST_ABSENCE (10 * SECOND)

static bool is_listening = false;
static bool is_announced = false;
static bool is_stranded = false; /* this connection's work has found no slot for a scheduler */

/* The scheduler's own entry. */
static Service *mine = NULL;

static void
release_if_unused(Registry *registry, Service *service)
{
	if (service->served || service->wanted || service->announced > 0)
		return;
	service->database = InvalidOid;
	while (registry->service_count > 0 &&
		   !OidIsValid(registry->services[registry->service_count - 1].database))
		registry->service_count--;
}

int
service_count_others(const Registry *registry, Oid database)
{
	int count = 0;

	for (int i = 0; i < registry->service_count; i++)
		count += registry->services[i].database != database && registry->services[i].served;
	return count;
}

/*
 * Like workers, schedulers leave the last slot to whoever needs it. But with only two slots in all,
 * a second database would then never have its turn.
 */
static bool
start_scheduler(const Registry *registry, Service *service)
{
	BackgroundWorker scheduler =
		process_describe("scheduler", ObjectIdGetDatum(service->database), true);
	bool may_take_slot = !slots_spare_is_needed() || slots_leave_spare(registry) ||
						 (registry_count_workers(registry, InvalidOid) == 0 &&
						  service_count_others(registry, service->database) <= 1);

	service->served = may_take_slot && RegisterDynamicBackgroundWorker(&scheduler, NULL);
	service->wanted = !service->served;
	service->is_closed = false;
	return service->served;
}

static bool
start_wanted(Registry *registry, TimestampTz due_by)
{
	bool any_left = false;

	for (int i = 0; i < registry->service_count; i++)
	{
		Service *service = &registry->services[i];

		if (OidIsValid(service->database) && service->wanted)
			any_left |= service->not_before > due_by || !start_scheduler(registry, service);
	}
	return any_left;
}

/* Whether some process will start a wanted scheduler when there is a slot. */
static bool
has_caretaker(const Registry *registry)
{
	return registry->has_launcher ||
		   service_count_others(registry, mine != NULL ? mine->database : InvalidOid) > 0;
}

/* The transaction's fate is sealed, so nothing here may raise an error. */
static void
end_announcement(bool committed)
{
	Registry *registry = registry_lock();
	Service *service = registry_service(registry, MyDatabaseId, false);
	bool stranded = false;

	is_announced = false;
	service->announced--;
	if (committed)
	{
		service->wakeups++;
		if (service->only_waits)
			service->not_before = 0;
		if (service->latch != NULL)
			SetLatch(service->latch);
		else if (!service->served && service->not_before <= GetCurrentTimestamp())
			stranded = !start_scheduler(registry, service) && !has_caretaker(registry);
	}
	release_if_unused(registry, service);
	registry_unlock();

	is_stranded |= stranded;
	if (stranded)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("no background worker slot is free for backfill's scheduler"),
				errdetail("This connection tries again at each commit, as do backfill_status, "
						  "backfill_wait and backfill_tick."),
				errhint("You might need to increase max_worker_processes."));
}

static void
at_transaction_event(XactEvent event, void *unused)
{
	if (is_stranded && event == XACT_EVENT_COMMIT)
		is_stranded = service_start_wanted();
	if (!is_announced)
		return;
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		end_announcement(event == XACT_EVENT_COMMIT);
	else if (event == XACT_EVENT_PRE_PREPARE)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has created or controlled a backfill"),
				errdetail("COMMIT PREPARED could not start its workers."));
}

/* The entry is made now, so that nobody sees committed work that no scheduler knows of. */
void
service_wake_at_commit(void)
{
	Service *service;

	if (is_announced)
		return;
	if (!is_listening)
		RegisterXactCallback(at_transaction_event, NULL);
	is_listening = true;

	service = registry_service(registry_lock(), MyDatabaseId, true);
	if (service != NULL)
		service->announced++;
	is_announced = service != NULL;
	registry_unlock();

	if (!is_announced)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("%d other databases have unfinished backfills", MAX_DATABASES));

	/* From now on the scheduler watches for runs that are in this transaction's way. */
	service_nudge();
}

static void
wake(bool has_news)
{
	Service *service = registry_service(registry_lock(), MyDatabaseId, false);

	if (service != NULL && has_news)
		service->wakeups++;
	if (service != NULL && service->latch != NULL)
		SetLatch(service->latch);
	registry_unlock();
}

void
service_nudge(void)
{
	wake(false);
}

void
service_wake(void)
{
	wake(true);
}

const char *
service_state(void)
{
	const char *state = "served";
	Registry *registry;
	Service *service;

	/* A standby cannot tell, and shows what the primary has recorded. */
	if (RecoveryInProgress())
		return state;

	load_excuse_reader();
	registry = registry_lock();
	service = registry_service(registry, MyDatabaseId, false);
	if (service == NULL && (registry->swept || !registry->has_launcher))
		state = "unknown";
	else if (service != NULL && service->wanted &&
			 (service->not_before > GetCurrentTimestamp() ? !service->only_waits
														  : !start_scheduler(registry, service)))
		state = "no slot";
	registry_unlock();
	return state;
}

bool
service_want(Oid database)
{
	Service *service = registry_service(registry_lock(), database, true);

	if (service != NULL && !service->served)
		service->wanted = true;
	registry_unlock();
	return service != NULL;
}

bool
service_start_wanted(void)
{
	bool any_left = start_wanted(registry_lock(), GetCurrentTimestamp());

	registry_unlock();
	return any_left;
}

void
service_note_launcher(void)
{
	registry_lock()->has_launcher = true;
	registry_unlock();
}

void
service_note_swept(void)
{
	registry_lock()->swept = true;
	registry_unlock();
}

bool
service_is_swept(void)
{
	bool swept = registry_lock()->swept;

	registry_unlock();
	return swept;
}

static void
step_down(Registry *registry, bool for_good)
{
	mine->latch = NULL;
	mine->need.stated_at = 0;
	mine->gentle_backfills = 0;
	mine->served = !for_good;
	release_if_unused(registry, mine);
	mine = NULL;
}

static void
at_scheduler_exit(int code, Datum unused)
{
	if (mine == NULL)
		return;
	step_down(registry_lock(), false);
	registry_unlock();
}

/* Nobody will look at how the workers of a database that is gone have ended. */
static void
forget_exited_workers(Registry *registry, Oid database)
{
	for (int i = 0; i < registry->slot_count; i++)
	{
		if (registry->slots[i].state == SLOT_EXITED && registry->slots[i].database == database)
			registry->slots[i].state = SLOT_FREE;
	}
}

static bool
take_entry(Oid database)
{
	Registry *registry = registry_lock();
	Service *service = registry_service(registry, database, true);

	if (service != NULL && service->latch == NULL)
	{
		mine = service;
		mine->served = true;
		mine->wanted = false;
		mine->only_waits = false;
		mine->latch = MyLatch;
		if (mine->is_closed)
		{
			forget_exited_workers(registry, database);
			step_down(registry, true);
		}
	}
	registry_unlock();
	before_shmem_exit(at_scheduler_exit, 0);
	return mine != NULL;
}

/*
 * A failure to connect is FATAL, which only an error context gets to see. Most are worth another
 * try, but not a database that has been dropped or accepts no connections.
 */
static void
note_refusal(void *unused)
{
	int code = geterrcode();

	if (mine != NULL &&
		(code == ERRCODE_UNDEFINED_DATABASE || code == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE))
		mine->is_closed = true;
}

bool
service_take_up(Oid database)
{
	ErrorContextCallback watch = {.previous = error_context_stack, .callback = note_refusal};

	if (!take_entry(database))
		return false;
	error_context_stack = &watch;
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
	error_context_stack = watch.previous;
	mine->is_closed = false;
	return true;
}

TimestampTz
service_known_since(void)
{
	TimestampTz since = registry_lock()->created_at;

	registry_unlock();
	return since;
}

uint64
service_wakeups(void)
{
	uint64 wakeups;

	registry_lock();
	wakeups = mine->wakeups;
	registry_unlock();
	return wakeups;
}

bool
service_is_first_look(void)
{
	bool is_first;

	registry_lock();
	is_first = !mine->has_looked;
	mine->has_looked = true;
	registry_unlock();
	return is_first;
}

bool
service_retire(uint64 wakeups_seen, bool may_strand_others)
{
	Registry *registry = registry_lock();
	bool retires = mine->wakeups == wakeups_seen;

	if (retires && !has_caretaker(registry))
		retires = !start_wanted(registry, DT_NOEND) || has_caretaker(registry) || may_strand_others;
	if (retires)
	{
		forget_exited_workers(registry, mine->database);
		step_down(registry, true);
	}
	registry_unlock();
	return retires;
}

static bool
is_starved(const Service *service, TimestampTz now)
{
	return need_is_stated(&service->need, now) && service->need.lacks_slot;
}

/*
 * Schedulers may hold every slot between them, and leave none for a worker. Then one with no need
 * of a worker, or else the one that had a worker last, makes room and takes its turn later. One
 * whose backfills only wait makes room even where the other has some workers already.
 */
bool
service_give_way(uint64 wakeups_seen, TimestampTz idle_until)
{
	Registry *registry = registry_lock();
	TimestampTz now = GetCurrentTimestamp();
	bool only_waits = idle_until >= now + WORKER_TURN && mine->wakeups == wakeups_seen;
	bool gives_way = false;

	for (int i = 0; i < registry->service_count; i++)
	{
		const Service *other = &registry->services[i];

		gives_way |= other != mine && other->latch != NULL && is_starved(other, now) &&
					 (!is_starved(mine, now) || mine->had_worker_at >= other->had_worker_at);
	}
	gives_way = gives_way &&
				registry_count_workers(registry, only_waits ? mine->database : InvalidOid) == 0;
	if (gives_way)
	{
		mine->wanted = true;
		mine->only_waits = only_waits;
		mine->not_before = only_waits ? Min(idle_until, now + LONGEST_ABSENCE) : now + WORKER_TURN;
		step_down(registry, true);
	}
	registry_unlock();
	return gives_way;
}
