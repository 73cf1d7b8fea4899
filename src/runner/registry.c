/*
 * registry.c
 *		The shared memory of our processes.
 *
 * It is a dynamic segment, made on first use and pinned, so it needs no preloading. Its handle
 * takes a few of the spare bytes in the server's own shared memory.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/dsm.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "runner/process.h"
#include "runner/registry.h"

/* A scheduler repeats its need on every pass; one that is stuck must not hold up the others. */
#define NEED_LASTS SECOND

static Registry *attached = NULL;

static dsm_segment *
create_segment(void)
{
	/* Twice as many slots as there can be workers, since those that have exited keep theirs a
	 * while. */
	int slot_count = 2 * max_worker_processes;
	Size size = offsetof(Registry, slots) + slot_count * sizeof(Slot);
	dsm_segment *segment = dsm_create(size, 0);
	Registry *registry = dsm_segment_address(segment);

	memset(registry, 0, size);
	registry->created_at = GetCurrentTimestamp();
	registry->slot_count = slot_count;
	registry->tranche = LWLockNewTrancheId();
	LWLockInitialize(&registry->lock, registry->tranche);
	dsm_pin_segment(segment);
	return segment;
}

static void
attach(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	dsm_segment *segment;
	dsm_handle *handle;
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	handle = ShmemInitStruct("backfill", sizeof(dsm_handle), &found);
	if (!found)
		*handle = DSM_HANDLE_INVALID;
	segment = *handle == DSM_HANDLE_INVALID ? create_segment() : dsm_attach(*handle);
	if (segment == NULL)
		elog(ERROR, "could not attach to backfill's shared memory");
	*handle = dsm_segment_handle(segment);
	dsm_pin_mapping(segment);
	LWLockRelease(AddinShmemInitLock);

	attached = dsm_segment_address(segment);
	LWLockRegisterTranche(attached->tranche, "backfill");
	MemoryContextSwitchTo(caller);
}

Registry *
registry_lock(void)
{
	if (attached == NULL)
		attach();
	LWLockAcquire(&attached->lock, LW_EXCLUSIVE);
	return attached;
}

void
registry_unlock(void)
{
	LWLockRelease(&attached->lock);
}

Service *
registry_service(Registry *registry, Oid database, bool create)
{
	Service *spare = NULL;

	for (int i = registry->service_count - 1; i >= 0; i--)
	{
		if (registry->services[i].database == database)
			return &registry->services[i];
		if (!OidIsValid(registry->services[i].database))
			spare = &registry->services[i];
	}
	if (!create || (spare == NULL && registry->service_count == MAX_DATABASES))
		return NULL;
	if (spare == NULL)
		spare = &registry->services[registry->service_count++];
	*spare = (Service){.database = database};
	return spare;
}

int
registry_count_workers(const Registry *registry, Oid database)
{
	int count = 0;

	for (int i = 0; i < registry->slot_count; i++)
	{
		const Slot *slot = &registry->slots[i];

		count += slot->state != SLOT_FREE && slot->state != SLOT_EXITED &&
				 (!OidIsValid(database) || slot->database == database);
	}
	return count;
}

bool
need_is_stated(const Need *need, TimestampTz now)
{
	return need->stated_at != 0 && now - need->stated_at < NEED_LASTS;
}
