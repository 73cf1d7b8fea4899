/*
 * store.c
 *		Queries on the extension's own tables, with the privileges that they need.
 *
 * They run as the bootstrap superuser, so nothing that a user controls may decide what they mean.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heaptoast.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid_d.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "store/identity.h"
#include "store/version.h"
#include "store/store.h"

typedef struct KeptPlan
{
	char *sql;
	Oid first_type; /* may be a type of ours, whose OID changes when the extension is recreated */
	SPIPlanPtr plan;
} KeptPlan;

static List *kept_plans = NIL;

/* Our tables grow a millionfold between two ANALYZEs, so plans must not depend on their size. */
static const struct
{
	const char *name;
	const char *value;
} planner_settings[] = {
	{"enable_seqscan", "off"},
	{"enable_bitmapscan", "off"},
	{"enable_indexscan", "on"},
	{"jit", "off"},
	{"max_parallel_workers_per_gather", "0"},
	{"plan_cache_mode", "force_generic_plan"},
};

Argument
text_arg(const char *text)
{
	return (Argument){TEXTOID, text ? CStringGetTextDatum(text) : (Datum) 0, text == NULL};
}

Oid
store_relation(const char *name)
{
	return get_relname_relid(name, get_namespace_oid(CATALOG_SCHEMA, true));
}

static void
refuse_creator(Oid role)
{
	const char *name =
		role == ACL_ID_PUBLIC ? "PUBLIC" : quote_identifier(GetUserNameFromId(role, false));

	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("%s has the CREATE privilege on schema " CATALOG_SCHEMA, name),
			errdetail("A function created there could be run with a superuser's privileges."),
			errhint("REVOKE CREATE ON SCHEMA " CATALOG_SCHEMA " FROM %s;", name));
}

/* GRANT ALL is a habit, and here it would let a role overload our functions. */
static void
check_schema_is_private(void)
{
	HeapTuple tuple = SearchSysCache1(NAMESPACENAME, CStringGetDatum(CATALOG_SCHEMA));
	bool is_null;
	Datum stored;
	Acl *acl;

	if (!HeapTupleIsValid(tuple))
		return;
	stored = SysCacheGetAttr(NAMESPACENAME, tuple, Anum_pg_namespace_nspacl, &is_null);
	acl = is_null ? make_empty_acl() : DatumGetAclPCopy(stored);
	for (int i = 0; i < ACL_NUM(acl); i++)
	{
		const AclItem *item = &ACL_DAT(acl)[i];

		if ((ACLITEM_GET_PRIVS(*item) & ACL_CREATE) && !superuser_arg(item->ai_grantee) &&
			item->ai_grantee != ((Form_pg_namespace) GETSTRUCT(tuple))->nspowner)
			refuse_creator(item->ai_grantee);
	}
	ReleaseSysCache(tuple);
}

Identity
store_assume_identity(void)
{
	Identity previous;

	check_schema_is_private();
	previous = identity_assume(BOOTSTRAP_SUPERUSERID, 0);
	settings_pin("search_path", "pg_catalog, pg_temp");
	settings_pin("standard_conforming_strings", "on");
	settings_pin("IntervalStyle", "postgres");
	for (size_t i = 0; i < lengthof(planner_settings); i++)
		settings_pin(planner_settings[i].name, planner_settings[i].value);
	return previous;
}

void
store_unpin_planner(void)
{
	for (size_t i = 0; i < lengthof(planner_settings); i++)
		settings_pin(planner_settings[i].name, NULL);
}

static SPIPlanPtr
find_plan(const char *sql, const Argument *arguments, int count)
{
	Oid first_type = count > 0 ? arguments[0].type : InvalidOid;
	Oid *types = palloc(count * sizeof(Oid));
	MemoryContext caller;
	SPIPlanPtr plan;
	KeptPlan *kept;
	ListCell *cell;

	foreach (cell, kept_plans)
	{
		kept = lfirst(cell);
		if (kept->first_type == first_type && strcmp(kept->sql, sql) == 0)
			return kept->plan;
	}

	for (int i = 0; i < count; i++)
		types[i] = arguments[i].type;
	plan = SPI_prepare(sql, count, types);
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\": %s", sql, SPI_result_code_string(SPI_result));

	caller = MemoryContextSwitchTo(TopMemoryContext);
	kept = palloc(sizeof(KeptPlan));
	*kept = (KeptPlan){pstrdup(sql), first_type, plan};
	kept_plans = lappend(kept_plans, kept);
	MemoryContextSwitchTo(caller);
	return plan;
}

static ParamListInfo
make_parameters(const Argument *arguments, int count)
{
	ParamListInfo parameters = makeParamList(count);

	for (int i = 0; i < count; i++)
		parameters->params[i] = (ParamExternData){.value = arguments[i].value,
												  .isnull = arguments[i].is_null,
												  .pflags = PARAM_FLAG_CONST,
												  .ptype = arguments[i].type};
	return parameters;
}

static List *
copy_rows(const SPITupleTable *table, MemoryContext context)
{
	MemoryContext before = MemoryContextSwitchTo(context);
	TupleDesc description = CreateTupleDescCopy(table->tupdesc);
	List *rows = NIL;

	for (uint64 i = 0; i < table->numvals; i++)
	{
		Row *row = palloc(sizeof(Row));

		*row = (Row){description, toast_flatten_tuple(table->vals[i], description)};
		rows = lappend(rows, row);
	}
	MemoryContextSwitchTo(before);
	return rows;
}

/* pg_depend has an index that leads from a schema to its tables, which pg_class has not. */
static List *
list_tables(Oid schema)
{
	Relation depend = table_open(DependRelationId, AccessShareLock);
	List *tables = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(NamespaceRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(schema));
	scan = systable_beginscan(depend, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend member = (Form_pg_depend) GETSTRUCT(tuple);

		if (member->classid == RelationRelationId &&
			get_rel_relkind(member->objid) == RELKIND_RELATION)
			tables = lappend_oid(tables, member->objid);
	}
	systable_endscan(scan);
	table_close(depend, AccessShareLock);
	list_sort(tables, list_oid_cmp);
	return tables;
}

/*
 * A STABLE function reads with the snapshot of the query that called it, but locks its tables only
 * when it gets to them. If pg_repack or ALTER TABLE rewrote one in between, that snapshot would
 * miss rows of it. So every table is locked before the first snapshot is taken.
 */
static void
lock_tables(void)
{
	static Oid known_schema = InvalidOid;
	static List *tables = NIL;
	Oid schema = get_namespace_oid(CATALOG_SCHEMA, false);
	ListCell *cell;

	if (schema != known_schema)
	{
		List *found = list_tables(schema);
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		tables = list_concat(list_truncate(tables, 0), found);
		known_schema = schema;
		MemoryContextSwitchTo(caller);
	}
	foreach (cell, tables)
		LockRelationOid(lfirst_oid(cell), AccessShareLock);
}

static List *
execute(const char *sql, const Argument *arguments, int count, DestReceiver *receiver)
{
	MemoryContext caller = CurrentMemoryContext;
	SPIExecuteOptions options = {.params = make_parameters(arguments, count), .dest = receiver};
	List *rows = NIL;
	int result;

	lock_tables();
	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	result = SPI_execute_plan_extended(find_plan(sql, arguments, count), &options);
	if (result < 0)
		elog(ERROR, "could not execute \"%s\": %s", sql, SPI_result_code_string(result));
	if (receiver == NULL && SPI_tuptable != NULL)
		rows = copy_rows(SPI_tuptable, caller);
	SPI_finish();
	PopActiveSnapshot();
	return rows;
}

/* To a user, the lines of our own functions are noise. Debugging keeps them. */
static void
rethrow_without_our_context(MemoryContext context)
{
	ErrorData *error;

	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();
	if (error->context != NULL && strstr(error->context, CATALOG_SCHEMA ".") != NULL &&
		!message_level_is_interesting(DEBUG1))
		error->context = NULL;
	ThrowErrorData(error);
}

List *
store_execute(const char *sql, const Argument *arguments, int count, DestReceiver *receiver)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorContextCallback *callers_context = error_context_stack;
	Identity previous;
	List *volatile rows = NIL;

	version_require_schema();
	previous = store_assume_identity();
	PG_TRY();
	{
		error_context_stack = NULL;
		rows = execute(sql, arguments, count, receiver);
	}
	PG_CATCH();
	{
		error_context_stack = callers_context;
		rethrow_without_our_context(caller);
	}
	PG_END_TRY();
	identity_restore(previous);
	return rows;
}

void
store_begin(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	XactIsoLevel = XACT_READ_COMMITTED;
	XactReadOnly = false;
}

void
store_commit(bool flush)
{
	int configured = synchronous_commit;
	int wanted = flush ? Max(configured, SYNCHRONOUS_COMMIT_LOCAL_FLUSH) : SYNCHRONOUS_COMMIT_OFF;

	/* The level may come from a SET LOCAL, which the commit undoes and we must not put back. */
	if (wanted == configured)
	{
		CommitTransactionCommand();
		return;
	}
	PG_TRY();
	{
		synchronous_commit = wanted;
		CommitTransactionCommand();
	}
	PG_FINALLY();
	{
		synchronous_commit = configured;
	}
	PG_END_TRY();
}
