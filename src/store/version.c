/*
 * version.c
 *		Whether this library fits the extension's schema in the current database.
 *
 * Installing a new release replaces the library at once, but each database keeps its old schema
 * until ALTER EXTENSION is run there. Meanwhile the library must not touch the tables.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "store/version.h"
#include "version.inc"

/* NULL if the extension is not installed. */
static char *
schema_version(void)
{
	Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool is_null;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("backfill"));
	scan = systable_beginscan(extensions, ExtensionNameIndexId, true, NULL, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL)
		version = TextDatumGetCString(heap_getattr(tuple, Anum_pg_extension_extversion,
												   RelationGetDescr(extensions), &is_null));
	systable_endscan(scan);
	table_close(extensions, AccessShareLock);
	return version;
}

bool
version_schema_fits(void)
{
	const char *version = schema_version();

	return version != NULL && strcmp(version, BACKFILL_VERSION) == 0;
}

void
version_report_mismatch(int level)
{
	const char *version = schema_version();

	ereport(level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("backfill's library is version %s, but its schema in this database is %s",
				   BACKFILL_VERSION, version != NULL ? version : "missing"),
			errhint("Run ALTER EXTENSION backfill UPDATE."));
}

void
version_require_schema(void)
{
	if (!version_schema_fits())
		version_report_mismatch(ERROR);
}
