/*
 * watch_events.c
 *		Finding the sources that a DDL command concerns (sql/private/74_watch_events.sql).
 *
 * This runs for everybody's DDL. So it goes by the system catalogs, where every member of a source
 * has a trigger with that source's id in its name, and locks nothing of ours until it finds one.
 * Anybody can give a trigger such a name, so the SQL that is then called trusts only our tables.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_event_trigger.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "tcop/deparse_utility.h"
#include "tcop/pquery.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "api/arguments.h"
#include "api/control.h"
#include "catalog_scan.h"
#include "compat.h"
#include "lock_set.h"
#include "store/store.h"

#define TRIGGER_PREFIX "backfill_watch_"

PG_FUNCTION_INFO_V1(backfill_follow_command);
PG_FUNCTION_INFO_V1(backfill_follow_dropped);
PG_FUNCTION_INFO_V1(backfill_follow_detaching);
PG_FUNCTION_INFO_V1(backfill_drops_extension);
PG_FUNCTION_INFO_V1(backfill_lock_for_drop);
PG_FUNCTION_INFO_V1(backfill_tie_event_trigger);

/* Add to a list of int64 *, which has each source once. */
static void
add_source_of_name(List **sources, const char *trigger)
{
	int64 *id;
	ListCell *cell;

	if (strncmp(trigger, TRIGGER_PREFIX, strlen(TRIGGER_PREFIX)) != 0)
		return;
	id = palloc(sizeof(int64));
	*id = strtoi64(trigger + strlen(TRIGGER_PREFIX), NULL, 10);
	foreach (cell, *sources)
	{
		if (*(int64 *) lfirst(cell) == *id)
			return;
	}
	*sources = lappend(*sources, id);
}

static void
add_source_of_trigger(void *sources, HeapTuple row, TupleDesc columns)
{
	add_source_of_name(sources, NameStr(((Form_pg_trigger) GETSTRUCT(row))->tgname));
}

static void
add_parent(void *parents, HeapTuple row, TupleDesc columns)
{
	*(List **) parents =
		lappend_oid(*(List **) parents, ((Form_pg_inherits) GETSTRUCT(row))->inhparent);
}

static List *
parents_of(Oid relid)
{
	List *parents = NIL;

	catalog_scan((CatalogSearch){InheritsRelationId, InheritsRelidSeqnoIndexId,
								 Anum_pg_inherits_inhrelid, F_OIDEQ, ObjectIdGetDatum(relid)},
				 add_parent, &parents);
	return parents;
}

static List *
sources_of(const List *tables)
{
	List *sources = NIL;
	ListCell *cell;

	foreach (cell, tables)
		catalog_scan_triggers(lfirst_oid(cell), add_source_of_trigger, &sources);
	return sources;
}

static Datum
execute_query(PG_FUNCTION_ARGS)
{
	store_rows(PG_GETARG_CSTRING(0), INT64_ARG(PG_GETARG_INT64(1)), OID_ARG(PG_GETARG_OID(2)));
	PG_RETURN_VOID();
}

/*
 * The query's parameters are a source and a table. It must see the catalogs as the DDL has seen
 * them, and not as a snapshot does that the transaction took before it had its locks.
 */
static void
execute_for_each(const List *sources, const char *sql, Oid relid)
{
	LOCAL_FCINFO(call, 3);
	ListCell *cell;

	InitFunctionCallInfoData(*call, NULL, 3, InvalidOid, NULL, NULL);
	foreach (cell, sources)
	{
		call->args[0] = (NullableDatum){CStringGetDatum(sql), false};
		call->args[1] = (NullableDatum){Int64GetDatum(*(int64 *) lfirst(cell)), false};
		call->args[2] = (NullableDatum){ObjectIdGetDatum(relid), false};
		control_at_read_committed(execute_query, call);
	}
}

static void
follow_sources(const List *sources, Oid retyped)
{
	execute_for_each(sources, "SELECT " CATALOG_SCHEMA ".follow_ddl($1, $2)", retyped);
}

static const AlterTableCmd *
find_subcommand(const Node *statement, AlterTableType type)
{
	ListCell *cell;

	if (statement == NULL || !IsA(statement, AlterTableStmt))
		return NULL;
	foreach (cell, ((const AlterTableStmt *) statement)->cmds)
	{
		if (lfirst_node(AlterTableCmd, cell)->subtype == type)
			return lfirst(cell);
	}
	return NULL;
}

/* The table that the user's command means by this name, or InvalidOid. */
static Oid
find_as_user(const RangeVar *name, const char *users_path)
{
	Identity previous = identity_assume(GetOuterUserId(), 0);
	Oid relid;

	settings_pin("search_path", users_path);
	relid = RangeVarGetRelid(name, NoLock, true);
	identity_restore(previous);
	return relid;
}

/* The partition that the statement attaches or detaches, and its descendants. */
static List *
moved_tables(const Node *statement, const char *users_path)
{
	const AlterTableCmd *move = find_subcommand(statement, AT_AttachPartition);
	Oid partition;

	if (move == NULL)
		move = find_subcommand(statement, AT_DetachPartition);
	if (move == NULL)
		return NIL;
	partition = find_as_user(castNode(PartitionCmd, move->def)->name, users_path);
	return OidIsValid(partition) ? find_all_inheritors(partition, NoLock, NULL) : NIL;
}

/* The arguments are a table, the command from pg_event_trigger_ddl_commands(), and its path. */
Datum
backfill_follow_command(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	const Node *statement = ((const CollectedCommand *) PG_GETARG_POINTER(1))->parsetree;
	bool retypes = find_subcommand(statement, AT_AlterColumnType) != NULL ||
				   find_subcommand(statement, AT_SetExpression) != NULL;
	List *tables = list_make1_oid(relid);

	/* These also change the columns of descendants, which may be watched although this is not. */
	if (retypes || (statement != NULL && IsA(statement, RenameStmt)))
		tables = find_all_inheritors(relid, NoLock, NULL);
	tables = list_concat(tables, moved_tables(statement, text_argument(fcinfo, 2)));
	follow_sources(sources_of(list_concat(tables, parents_of(relid))),
				   retypes ? relid : InvalidOid);
	PG_RETURN_VOID();
}

/* The arguments are the tables that have lost a column, and the names of dropped triggers. */
Datum
backfill_follow_dropped(PG_FUNCTION_ARGS)
{
	ArrayIterator tables = array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, NULL);
	List *sources = NIL;
	ListCell *cell;
	Datum table;
	bool is_null;

	while (array_iterate(tables, &table, &is_null))
		catalog_scan_triggers(DatumGetObjectId(table), add_source_of_trigger, &sources);
	foreach (cell, texts_from_array(PG_GETARG_ARRAYTYPE_P(1)))
		add_source_of_name(&sources, lfirst(cell));
	follow_sources(sources, InvalidOid);
	PG_RETURN_VOID();
}

/* The utility statement that the client has sent, or NULL. */
static const Node *
portal_statement(void)
{
	if (ActivePortal == NULL || ActivePortal->stmts == NIL)
		return NULL;
	return linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt;
}

/*
 * DETACH PARTITION CONCURRENTLY hides the partition's rows in a first transaction, and may be
 * cancelled before it gets to ddl_command_end in its second. So they are logged when it starts. If
 * it is refused, that is rolled back. It cannot run in a function, so it is the portal's statement.
 */
Datum
backfill_follow_detaching(PG_FUNCTION_ARGS)
{
	const Node *statement = portal_statement();
	const AlterTableCmd *detach = find_subcommand(statement, AT_DetachPartition);
	Oid partition;
	Oid parent;

	if (detach == NULL || !castNode(PartitionCmd, detach->def)->concurrent)
		PG_RETURN_VOID();

	partition = find_as_user(castNode(PartitionCmd, detach->def)->name, text_argument(fcinfo, 0));
	parent = find_as_user(((const AlterTableStmt *) statement)->relation, text_argument(fcinfo, 0));

	/* With IF EXISTS and a wrong parent, the command would succeed without a privilege. */
	if (list_member_oid(parents_of(partition), parent))
		execute_for_each(sources_of(list_make1_oid(parent)),
						 "SELECT " CATALOG_SCHEMA ".note_detaching($1, $2)", partition);
	PG_RETURN_VOID();
}

static bool
names_role(const List *specs, Oid role)
{
	Identity previous = identity_assume(GetOuterUserId(), 0);
	bool is_named = false;
	ListCell *cell;

	foreach (cell, specs)
	{
		const RoleSpec *spec = lfirst(cell);

		is_named |= spec->roletype != ROLESPEC_PUBLIC && get_rolespec_oid(spec, true) == role;
	}
	identity_restore(previous);
	return is_named;
}

/* The arguments are the extension's owner and the name of its schema. */
Datum
backfill_drops_extension(PG_FUNCTION_ARGS)
{
	const Node *statement = portal_statement();
	const DropStmt *drop = (const DropStmt *) statement;

	if (statement != NULL && IsA(statement, DropOwnedStmt))
		PG_RETURN_BOOL(names_role(((const DropOwnedStmt *) statement)->roles, PG_GETARG_OID(0)));
	if (statement == NULL || !IsA(statement, DropStmt))
		PG_RETURN_BOOL(false);
	if (drop->removeType == OBJECT_SCHEMA && drop->behavior == DROP_CASCADE)
		PG_RETURN_BOOL(list_member(drop->objects, makeString(NameStr(*PG_GETARG_NAME(1)))));
	PG_RETURN_BOOL(drop->removeType == OBJECT_EXTENSION &&
				   list_member(drop->objects, makeString("backfill")));
}

/*
 * Lock the extension and the given tables. No privilege has been checked yet, so only a superuser's
 * command counts.
 */
Datum
backfill_lock_for_drop(PG_FUNCTION_ARGS)
{
	if (superuser_arg(GetOuterUserId()))
		lock_set_acquire(PG_GETARG_ARRAYTYPE_P(0), true, AccessExclusiveLock);
	PG_RETURN_VOID();
}

/* What ALTER ... DEPENDS ON EXTENSION would do, if event triggers had that command. */
Datum
backfill_tie_event_trigger(PG_FUNCTION_ARGS)
{
	ObjectAddress trigger;
	ObjectAddress extension;

	require_superuser();
	ObjectAddressSet(trigger, EventTriggerRelationId, PG_GETARG_OID(0));
	ObjectAddressSet(extension, ExtensionRelationId, get_extension_oid("backfill", false));
	if (getAutoExtensionsOfObject(trigger.classId, trigger.objectId) == NIL)
		recordDependencyOn(&trigger, &extension, DEPENDENCY_AUTO_EXTENSION);
	PG_RETURN_VOID();
}
