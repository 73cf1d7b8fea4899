/*
 * target.c
 *		What the catalogs say about the table that a MERGE or a REPLACE writes.
 *
 * Partitions are read from the catalogs and not opened, so that a run never waits for a lock on a
 * partition that it has nothing to do with.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/namespace.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "catalog_scan.h"
#include "stale/log.h"
#include "statement/target.h"

/* Views can be defined in a circle, which the server reports when they are used. */
#define MOST_NESTED_VIEWS 32

bool
column_is_writable(const FormData_pg_attribute *column, bool overrides)
{
	return !column->attisdropped && column->attgenerated == '\0' &&
		   (overrides || column->attidentity != ATTRIBUTE_IDENTITY_ALWAYS);
}

int
column_find(TupleDesc columns, const char *name)
{
	for (int i = 0; i < columns->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(columns, i);

		if (!column->attisdropped && strcmp(NameStr(column->attname), name) == 0)
			return i;
	}
	return -1;
}

Var *
column_variable(TupleDesc columns, int position)
{
	const FormData_pg_attribute *column = TupleDescAttr(columns, position);

	return makeVar(1, position + 1, column->atttypid, column->atttypmod, column->attcollation, 0);
}

Node *
column_assign(const FormData_pg_attribute *column, Node *value)
{
	return coerce_to_target_type(NULL, value, exprType(value), column->atttypid, column->atttypmod,
								 COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
}

static void
never_skip(Target *target)
{
	target->may_skip_update = false;
	target->may_skip_replace = false;
}

static void
visit_trigger(void *arg, HeapTuple row, TupleDesc columns)
{
	Target *target = arg;
	const FormData_pg_trigger *trigger = (Form_pg_trigger) GETSTRUCT(row);
	Oid function = trigger->tgfoid;

	if (trigger->tgenabled == TRIGGER_DISABLED)
		return;
	if (function == F_RI_FKEY_CASCADE_DEL || function == F_RI_FKEY_SETNULL_DEL ||
		function == F_RI_FKEY_SETDEFAULT_DEL)
		target->cascades = true;
	if (target->cascades || function == F_RI_FKEY_RESTRICT_DEL)
		target->may_skip_replace = false;

	/* The other triggers of constraints pass a row whose keys are what they were. */
	if (trigger->tgisinternal)
		return;

	/* A watch has no use for rows that stay as they are. */
	if (is_watch_trigger(function))
		return;

	target->captures_old_rows |= TRIGGER_FOR_DELETE(trigger->tgtype) &&
								 !heap_attisnull(row, Anum_pg_trigger_tgoldtable, columns);
	target->filters_rows |= TRIGGER_FOR_ROW(trigger->tgtype) && !TRIGGER_FOR_AFTER(trigger->tgtype);
	target->alters_rows |= TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW,
												TRIGGER_TYPE_BEFORE, TRIGGER_TYPE_INSERT);

	/* A BEFORE trigger of any kind could change the row between the snapshot and its update. */
	if (TRIGGER_FOR_UPDATE(trigger->tgtype) ||
		(TRIGGER_FOR_BEFORE(trigger->tgtype) && !TRIGGER_FOR_TRUNCATE(trigger->tgtype)))
		target->may_skip_update = false;
	if (TRIGGER_FOR_INSERT(trigger->tgtype) || TRIGGER_FOR_DELETE(trigger->tgtype))
		target->may_skip_replace = false;
}

/* A row that is in the table may still fail a constraint that is NOT VALID or reads the clock. */
static void
visit_constraint(void *target, HeapTuple row, TupleDesc columns)
{
	bool isnull;
	Datum check = heap_getattr(row, Anum_pg_constraint_conbin, columns, &isnull);

	if (!((Form_pg_constraint) GETSTRUCT(row))->convalidated ||
		(!isnull && contain_mutable_functions(stringToNode(TextDatumGetCString(check)))))
		never_skip(target);
}

static void
visit_distribution(void *arg, HeapTuple row, TupleDesc columns)
{
	Target *target = arg;

	target->distributed = true;
	never_skip(target);
}

static void
inspect_member(Target *target, Oid relid)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	const FormData_pg_class *member;

	/* Without a lock, a partition may be gone by now. */
	if (!HeapTupleIsValid(row))
		return;
	member = (Form_pg_class) GETSTRUCT(row);
	if (member->relkind == RELKIND_FOREIGN_TABLE)
		target->foreign = true;
	if (member->relkind != RELKIND_PARTITIONED_TABLE && member->relkind != RELKIND_RELATION)
		never_skip(target);

	/* A child by inheritance has columns of its own, and its rows are replaced in the parent. */
	if (relid != target->relid && !member->relispartition)
		target->may_skip_replace = false;
	if (member->relhastriggers)
		catalog_scan_triggers(relid, visit_trigger, target);
	if (member->relhastriggers || member->relchecks > 0 || relid == target->relid)
		catalog_scan((CatalogSearch){ConstraintRelationId, ConstraintRelidTypidNameIndexId,
									 Anum_pg_constraint_conrelid, F_OIDEQ, ObjectIdGetDatum(relid)},
					 visit_constraint, target);
	ReleaseSysCache(row);
}

static bool
has_write_rules(Relation relation)
{
	for (int i = 0; relation->rd_rules != NULL && i < relation->rd_rules->numLocks; i++)
	{
		if (relation->rd_rules->rules[i]->event != CMD_SELECT)
			return true;
	}
	return false;
}

/* The one table that a view reads, or InvalidOid. */
static Oid
table_under_view(Relation view)
{
	const Query *query = get_view_query(view);
	const List *from = query->jointree->fromlist;

	if (list_length(from) != 1 || !IsA(linitial(from), RangeTblRef))
		return InvalidOid;
	return rt_fetch(linitial_node(RangeTblRef, from)->rtindex, query->rtable)->relid;
}

static void
inspect_family(Target *target, Oid relid, int depth)
{
	Oid distributions = get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);
	Relation relation = relation_open(relid, AccessShareLock);
	Oid under = relation->rd_rel->relkind == RELKIND_VIEW ? table_under_view(relation) : InvalidOid;
	List *members = find_all_inheritors(relid, NoLock, NULL);
	ListCell *cell;

	target->has_rules = target->has_rules || has_write_rules(relation);
	relation_close(relation, NoLock);
	foreach (cell, members)
		inspect_member(target, lfirst_oid(cell));
	if (OidIsValid(distributions))
		catalog_scan(
			(CatalogSearch){distributions, InvalidOid, 1, F_OIDEQ, ObjectIdGetDatum(relid)},
			visit_distribution, target);
	if (OidIsValid(under) && depth < MOST_NESTED_VIEWS)
		inspect_family(target, under, depth + 1);
}

static void
name_target(Target *target, Relation relation, const Alias *alias)
{
	char *name = pstrdup(RelationGetRelationName(relation));

	target->name = quote_identifier(alias != NULL ? alias->aliasname : name);
	target->from_item = quote_qualified_identifier(
		get_namespace_name_or_temp(RelationGetNamespace(relation)), name);
	if (alias != NULL)
		target->from_item = psprintf("%s AS %s", target->from_item, target->name);
}

Target *
target_describe(Oid relid, const Alias *alias)
{
	Relation relation = table_open(relid, NoLock);
	PartitionKey key = RelationGetPartitionKey(relation);
	Target *target = palloc(sizeof(Target));

	*target = (Target){.relid = relid,
					   .columns = CreateTupleDescCopyConstr(RelationGetDescr(relation)),
					   .temporary = RelationUsesLocalBuffers(relation),
					   .row_security = check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED,
					   .may_skip_update = true,
					   .may_skip_replace = true};
	name_target(target, relation, alias);
	for (int i = 0; key != NULL && i < key->partnatts; i++)
		target->partition_key = bms_add_member(target->partition_key, key->partattrs[i]);
	table_close(relation, NoLock);

	inspect_family(target, relid, 0);

	/* Comparing reads every column, which the statement itself need not be allowed to. */
	if (target->has_rules || target->row_security ||
		pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		never_skip(target);
	return target;
}

/* RangeVarGetRelid would raise an error for a schema that the user may not use. */
Oid
table_find(const RangeVar *name)
{
	if (name->schemaname == NULL)
		return RelnameGetRelid(name->relname);
	return get_relname_relid(name->relname, LookupNamespaceNoError(name->schemaname));
}

/* get_partition_ancestors only follows pg_inherits, so it serves for inheritance too. */
Oid
table_root(Oid relid)
{
	List *ancestors = OidIsValid(relid) ? get_partition_ancestors(relid) : NIL;

	return ancestors != NIL ? llast_oid(ancestors) : relid;
}

char *
table_qualified_name(Oid relid)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
									  get_rel_name(relid));
}

bool
tables_share_rows(Oid a, Oid b)
{
	return a == b || list_member_oid(get_partition_ancestors(a), b) ||
		   list_member_oid(get_partition_ancestors(b), a);
}

Oid
table_of_splitting(const Splitting *splitting)
{
	return RangeVarGetRelid(
		makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(splitting->table))),
		NoLock, false);
}

const RangeVar *
target_of_command(const Node *raw)
{
	switch (nodeTag(raw))
	{
		case T_InsertStmt:
			return ((const InsertStmt *) raw)->relation;
		case T_UpdateStmt:
			return ((const UpdateStmt *) raw)->relation;
		case T_DeleteStmt:
			return ((const DeleteStmt *) raw)->relation;
		case T_MergeStmt:
			return ((const MergeStmt *) raw)->relation;
		default:
			return NULL;
	}
}
