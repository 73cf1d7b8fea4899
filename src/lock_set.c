/*
 * lock_set.c
 *		Taking several locks that users' transactions take in any order.
 */
#include "postgres.h"

#include "catalog/pg_extension.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/inval.h"

#include "lock_set.h"

/* Wait for the first lock, and take the others if they are free. Returns one that is not, or 0. */
static int
try_locks(const LOCKTAG *tags, int count, LOCKMODE mode)
{
	for (int i = 0; i < count; i++)
	{
		if (LockAcquire(&tags[i], mode, false, i > 0) != LOCKACQUIRE_NOT_AVAIL)
			continue;
		for (int taken = 0; taken < i; taken++)
			LockRelease(&tags[taken], mode, false);
		return i;
	}
	return 0;
}

void
lock_set_acquire(ArrayType *relids, bool with_extension, LOCKMODE mode)
{
	int others = with_extension ? 1 : 0;
	Datum *relations;
	LOCKTAG *tags;
	int count;
	int busy;

	deconstruct_array(relids, OIDOID, sizeof(Oid), true, TYPALIGN_INT, &relations, NULL, &count);
	tags = palloc((others + count) * sizeof(LOCKTAG));
	if (with_extension)
		SET_LOCKTAG_OBJECT(tags[0], MyDatabaseId, ExtensionRelationId,
						   get_extension_oid("backfill", false), 0);
	for (int i = 0; i < count; i++)
		SET_LOCKTAG_RELATION(tags[others + i], MyDatabaseId, DatumGetObjectId(relations[i]));

	while ((busy = try_locks(tags, others + count, mode)) != 0)
	{
		LOCKTAG first = tags[0];

		CHECK_FOR_INTERRUPTS();
		tags[0] = tags[busy];
		tags[busy] = first;
	}
	AcceptInvalidationMessages();
}
