/*
 * Bugs of each kind that the harness must notice.  test_harness.py builds and calls this.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

PG_MODULE_MAGIC;
PG_FUNCTION_INFO_V1(misbehave);

/* The second argument is always 10, but the compiler cannot know that. */
Datum
misbehave(PG_FUNCTION_ARGS)
{
	const char *fault = text_to_cstring(PG_GETARG_TEXT_PP(0));
	int32 ten = PG_GETARG_INT32(1);
	char *chunk = palloc0(ten);

	Assert(strcmp(fault, "assertion") != 0);
	if (strcmp(fault, "read past a chunk") == 0)
		PG_RETURN_INT32(chunk[ten]);
	if (strcmp(fault, "use after pfree") == 0)
		pfree(chunk);
	if (strcmp(fault, "signed overflow") == 0)
		PG_RETURN_INT32(PG_INT32_MAX + ten);
	if (strcmp(fault, "write past a chunk by the server") == 0)
		pg_ltoa(PG_INT32_MIN, chunk);
	if (strcmp(fault, "relation left open") == 0)
		table_open(RelationRelationId, AccessShareLock);
	if (strcmp(fault, "snapshot left registered") == 0)
		RegisterSnapshot(GetLatestSnapshot());
	PG_RETURN_INT32(chunk[0]);
}
