/*
 * role.c
 *		The private SQL functions that are about roles (sql/private/30_native.sql).
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/rel.h"

#include "compat.h"

PG_FUNCTION_INFO_V1(backfill_role_in);
PG_FUNCTION_INFO_V1(backfill_role_out);
PG_FUNCTION_INFO_V1(backfill_can_become);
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
