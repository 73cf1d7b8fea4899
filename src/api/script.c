/*
 * script.c
 *		The functions that only the install and update scripts call (sql/script, sql/updates).
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_extension_d.h"
#include "catalog/pg_type_d.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/rel.h"

#include "lock_set.h"
#include "runner/origin.h"
#include "store/version.h"

PG_FUNCTION_INFO_V1(backfill_check_library);
PG_FUNCTION_INFO_V1(backfill_runs_this_library);
PG_FUNCTION_INFO_V1(backfill_lock_all);
PG_FUNCTION_INFO_V1(backfill_set_privileges);

/* While a script runs, pg_extension already has the version that it leads to. */
Datum
backfill_check_library(PG_FUNCTION_ARGS)
{
	if (!version_schema_fits())
		version_report_mismatch(ERROR);
	PG_RETURN_VOID();
}

Datum
backfill_runs_this_library(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(origin_is_ours(PG_GETARG_INT32(0)));
}

/* Lock the extension and these relations exclusively; ALTER EXTENSION itself locks nothing. */
Datum
backfill_lock_all(PG_FUNCTION_ARGS)
{
	lock_set_acquire(PG_GETARG_ARRAYTYPE_P(0), true, AccessExclusiveLock);
	PG_RETURN_VOID();
}

static int
roles_in(Datum acl, bool is_null, Oid **roles)
{
	return aclmembers(is_null ? NULL : DatumGetAclP(acl), roles);
}

/*
 * Replace an object's ACL. GRANT would lose the grantors, and within a script it would record the
 * result as the extension's own doing (pg_init_privs), which pg_dump leaves out.
 */
Datum
backfill_set_privileges(PG_FUNCTION_ARGS)
{
	Oid class = PG_GETARG_OID(0);
	Oid object = PG_GETARG_OID(1);
	Relation catalog = table_open(class, RowExclusiveLock);
	TupleDesc columns = RelationGetDescr(catalog);
	HeapTuple tuple = get_catalog_object_by_oid(catalog, get_object_attnum_oid(class), object);
	int column = get_object_attnum_acl(class);
	NullableDatum new = fcinfo->args[2];
	NullableDatum old;
	Oid owner;
	bool is_null;
	Oid *old_roles;
	Oid *new_roles;
	int old_count;
	int new_count;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "could not find object %u in catalog %u", object, class);
	owner =
		DatumGetObjectId(heap_getattr(tuple, get_object_attnum_owner(class), columns, &is_null));
	old.value = heap_getattr(tuple, column, columns, &old.isnull);
	old_count = roles_in(old.value, old.isnull, &old_roles);
	new_count = roles_in(new.value, new.isnull, &new_roles);

	tuple = heap_modify_tuple_by_cols(tuple, columns, 1, &column, &new.value, &new.isnull);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	updateAclDependencies(class, object, 0, owner, old_count, old_roles, new_count, new_roles);
	table_close(catalog, RowExclusiveLock);
	PG_RETURN_VOID();
}
