/*
 * version.c
 *		Whether this library fits the extension's schema in the current database.
 *
 * Installing a new release replaces the library on disk at once, but each database keeps its old
 * schema until ALTER EXTENSION is run there, and each session keeps the library that it has loaded.
 * So either may be the older. While they differ, the library must not touch the tables.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "invalidations.h"
#include "store/version.h"
#include "version.inc"

typedef struct Schema
{
	Oid extension;
	const char *version; /* NULL if the extension is not installed */
} Schema;

/*
 * PostgreSQL 15 sends no invalidations for pg_extension. But creating, updating or dropping the
 * extension also changes functions, so a fit that has been seen holds until some function changes.
 */
static uint64 fits_as_of = 0;
static Oid fitting_extension = InvalidOid;

static Schema
read_schema(void)
{
	Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
	Schema schema = {InvalidOid, NULL};
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool is_null;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("backfill"));
	scan = systable_beginscan(extensions, ExtensionNameIndexId, true, NULL, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL)
	{
		schema.extension = ((Form_pg_extension) GETSTRUCT(tuple))->oid;
		schema.version = TextDatumGetCString(heap_getattr(tuple, Anum_pg_extension_extversion,
														  RelationGetDescr(extensions), &is_null));
	}
	systable_endscan(scan);
	table_close(extensions, AccessShareLock);
	return schema;
}

bool
version_schema_fits(void)
{
	uint64 as_of = invalidations_received().functions;
	Schema schema;

	if (fits_as_of == as_of)
		return true;

	schema = read_schema();
	if (schema.version == NULL || strcmp(schema.version, BACKFILL_VERSION) != 0)
		return false;
	fits_as_of = as_of;
	fitting_extension = schema.extension;
	return true;
}

/* Versions are numbers parted by dots. */
static bool
is_older(const char *version, const char *other)
{
	char *rest;
	char *other_rest;
	long number = strtol(version, &rest, 10);
	long other_number = strtol(other, &other_rest, 10);

	if (number != other_number || *rest != '.' || *other_rest != '.')
		return number < other_number;
	return is_older(rest + 1, other_rest + 1);
}

void
version_report_mismatch(int level)
{
	const char *version = read_schema().version;

	if (version == NULL)
		ereport(level, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"backfill\" does not exist"));
	else if (is_older(version, BACKFILL_VERSION))
		ereport(level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("backfill's library is version %s, but its schema in this database is %s",
					   BACKFILL_VERSION, version),
				errdetail("No new worker starts and no schedule moves until it is updated. "
						  "Nothing is lost."),
				errhint(VERSION_UPDATE_HINT));
	else
		ereport(
			level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("this session has loaded version %s of backfill's library", BACKFILL_VERSION),
			errdetail("The schema needs version %s, whose files must be installed.", version),
			errhint("Reconnect. If backfill is in shared_preload_libraries, restart the server."));
}

/* An update takes the same lock exclusively, so the fit is looked at again after waiting for it. */
void
version_require_schema(void)
{
	Oid locked = InvalidOid;

	for (;;)
	{
		if (!version_schema_fits())
			version_report_mismatch(ERROR);
		if (locked == fitting_extension)
			return;
		locked = fitting_extension;
		LockDatabaseObject(ExtensionRelationId, locked, 0, AccessShareLock);
	}
}
