/*
 * invalidations.c
 *		Counting this process's cache invalidations, to tell cheaply that no catalog has changed.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/syscache.h"

#include "invalidations.h"

static Invalidations received = {0};

static void
count_relation(Datum arg, Oid relid)
{
	received.relations++;
}

static void
count_catalog_row(Datum arg, int cache, uint32 hash)
{
	if (cache == PROCOID)
		received.functions++;
	else
		received.privileges++;
}

Invalidations
invalidations_received(void)
{
	if (received.relations == 0)
	{
		CacheRegisterRelcacheCallback(count_relation, 0);
		CacheRegisterSyscacheCallback(PROCOID, count_catalog_row, 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, count_catalog_row, 0);
		CacheRegisterSyscacheCallback(AUTHOID, count_catalog_row, 0);
		CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, count_catalog_row, 0);
		received = (Invalidations){1, 1, 1};
	}
	return received;
}
