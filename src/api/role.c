/*
 * role.c
 *		The private SQL functions that are about roles (sql/private/30_native.sql).
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "commands/trigger.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"

PG_FUNCTION_INFO_V1(backfill_role_in);
PG_FUNCTION_INFO_V1(backfill_role_out);
PG_FUNCTION_INFO_V1(backfill_can_become);
PG_FUNCTION_INFO_V1(backfill_owner_problem);
PG_FUNCTION_INFO_V1(backfill_refuse_direct_write);

Datum
backfill_role_in(PG_FUNCTION_ARGS)
{
	const char *name = PG_GETARG_CSTRING(0);

	PG_RETURN_OID(strlen(name) < NAMEDATALEN ? get_role_oid(name, true) : InvalidOid);
}

/* No role can have the empty name. */
Datum
backfill_role_out(PG_FUNCTION_ARGS)
{
	char *name = GetUserNameFromId(PG_GETARG_OID(0), true);

	PG_RETURN_CSTRING(name != NULL ? name : pstrdup(""));
}

Datum
backfill_can_become(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(compat_can_set_role(PG_GETARG_OID(0), PG_GETARG_OID(1)));
}

static char *
connection_problem(const FormData_pg_authid *role)
{
	HeapTuple row = SearchSysCacheCopy1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	const FormData_pg_database *database;
	const char *name = NameStr(role->rolname);

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for database %u", MyDatabaseId);
	database = (Form_pg_database) GETSTRUCT(row);

	if (!role->rolcanlogin)
		return psprintf("role \"%s\" is not permitted to log in", name);
	if (role->rolconnlimit == 0 && !role->rolsuper)
		return psprintf("role \"%s\" has a connection limit of 0", name);
	if (compat_database_aclcheck(MyDatabaseId, role->oid, ACL_CONNECT) != ACLCHECK_OK)
		return psprintf("role \"%s\" is not permitted to connect to this database", name);
	if (!database->datallowconn)
		return psprintf("database \"%s\" is not currently accepting connections",
						NameStr(database->datname));
	return NULL;
}

/* In C, since a new scheduler asks before it starts a worker, and queries would delay that. */
Datum
backfill_owner_problem(PG_FUNCTION_ARGS)
{
	HeapTuple role = SearchSysCacheCopy1(AUTHOID, PG_GETARG_DATUM(0));
	const char *problem =
		HeapTupleIsValid(role)
			? connection_problem((Form_pg_authid) GETSTRUCT(role))
			: psprintf("role \"%s\" no longer exists", NameStr(*PG_GETARG_NAME(1)));

	if (problem == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(problem));
}

Datum
backfill_refuse_direct_write(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("refuse_direct_write must be called as a trigger"));
	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s",
					   RelationGetRelationName(((TriggerData *) fcinfo->context)->tg_relation)),
				errdetail("Only superusers may write backfill's tables directly."),
				errhint("Use the backfill_* functions."));
	return PointerGetDatum(NULL);
}
