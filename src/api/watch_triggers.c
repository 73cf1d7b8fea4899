/*
 * watch_triggers.c
 *		Creating and dropping the triggers of watched tables (sql/private/74_watch_members.sql).
 *
 * That takes a superuser's privileges, since whoever watches a table need not own it. SQL commands
 * would fire event triggers with those privileges, so this calls what lies beneath the commands.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "api/arguments.h"
#include "lock_set.h"
#include "reach/limits.h"
#include "store/store.h"

PG_FUNCTION_INFO_V1(backfill_lock_members);
PG_FUNCTION_INFO_V1(backfill_put_trigger);
PG_FUNCTION_INFO_V1(backfill_drop_trigger);
PG_FUNCTION_INFO_V1(backfill_has_positions);

Datum
backfill_lock_members(PG_FUNCTION_ARGS)
{
	require_superuser();
	lock_set_acquire(PG_GETARG_ARRAYTYPE_P(0), false,
					 PG_GETARG_BOOL(1) ? AccessExclusiveLock : ShareRowExclusiveLock);
	PG_RETURN_VOID();
}

static CreateTrigStmt *
describe_trigger(char *name, int64 source_id, bool is_for_rows)
{
	CreateTrigStmt *trigger = makeNode(CreateTrigStmt);

	trigger->replace = true;
	trigger->trigname = name;
	trigger->funcname = list_make2(makeString(CATALOG_SCHEMA), makeString("note_change"));
	trigger->args = list_make1(makeString(psprintf(INT64_FORMAT, source_id)));
	trigger->timing = TRIGGER_TYPE_AFTER;
	trigger->row = is_for_rows;
	trigger->events = is_for_rows ? TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE
								  : TRIGGER_TYPE_TRUNCATE;
	return trigger;
}

/* Does nothing if the table has been dropped. */
Datum
backfill_put_trigger(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	ObjectAddress extension;
	ObjectAddress trigger;
	Relation table;

	require_superuser();
	table = try_table_open(relid, ShareRowExclusiveLock);
	if (table == NULL)
		PG_RETURN_VOID();
	table_close(table, NoLock);

	trigger = CreateTriggerFiringOn(
		describe_trigger(NameStr(*PG_GETARG_NAME(1)), PG_GETARG_INT64(2), PG_GETARG_BOOL(3)), NULL,
		relid, InvalidOid, InvalidOid, InvalidOid, InvalidOid, InvalidOid, NULL, false, false,
		TRIGGER_FIRES_ALWAYS);

	/* As ALTER TRIGGER ... DEPENDS ON EXTENSION, which pg_dump writes for it. */
	ObjectAddressSet(extension, ExtensionRelationId, get_extension_oid("backfill", false));
	recordDependencyOn(&trigger, &extension, DEPENDENCY_AUTO_EXTENSION);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

/* Does nothing if the trigger is gone by the time that its table is locked. */
Datum
backfill_drop_trigger(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	ObjectAddress trigger;

	require_superuser();
	LockRelationOid(relid, AccessExclusiveLock);
	ObjectAddressSet(trigger, TriggerRelationId,
					 get_trigger_oid(relid, NameStr(*PG_GETARG_NAME(1)), true));
	if (OidIsValid(trigger.objectId))
		performDeletion(&trigger, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

Datum
backfill_has_positions(PG_FUNCTION_ARGS)
{
	Oid type = PG_GETARG_OID(0);

	PG_RETURN_BOOL(get_typtype(type) != '\0' && line_of(getBaseType(type)) != LINE_NONE);
}
