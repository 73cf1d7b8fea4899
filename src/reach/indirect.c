/*
 * indirect.c
 *		Tables that a statement touches without naming them: by foreign keys, rules and policies.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_constraint.h"
#include "commands/trigger.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rowsecurity.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "reach/flow.h"

/* Rows that are deleted or updated, and to which rows of other tables may refer. */
typedef struct Change
{
	Oid relid;
	const List *columns; /* the numbers of those that are updated; NIL if the rows are deleted */
	const List *dimensions;
	const List *origin; /* the dimensions of the rows that the statement itself changes */
	const List *path;   /* the foreign keys that led here */
} Change;

static bool
acts_on(const Trigger *trigger, const Change *change)
{
	Oid function = trigger->tgfoid;

	if (change->columns == NIL)
		return function == F_RI_FKEY_CASCADE_DEL || function == F_RI_FKEY_SETNULL_DEL ||
			   function == F_RI_FKEY_SETDEFAULT_DEL;
	return function == F_RI_FKEY_CASCADE_UPD || function == F_RI_FKEY_SETNULL_UPD ||
		   function == F_RI_FKEY_SETDEFAULT_UPD;
}

static void follow_keys(Flow *flow, const Change *change);

static void
follow_key(Flow *flow, const Change *change, const Trigger *trigger)
{
	HeapTuple row = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(trigger->tgconstraint));
	bool deletes = trigger->tgfoid == F_RI_FKEY_CASCADE_DEL;
	bool fires = change->columns == NIL;
	AttrNumber referring[INDEX_MAX_KEYS];
	AttrNumber referred[INDEX_MAX_KEYS];
	List *columns = NIL;
	List *dimensions = NIL;
	int count = 0;
	ListCell *cell;

	if (row != NULL)
		DeconstructFkConstraintRow(row, &count, referring, referred, NULL, NULL, NULL, NULL, NULL);
	for (int i = 0; i < count; i++)
	{
		fires |= list_member_int(change->columns, referred[i]);
		columns = lappend_int(columns, referring[i]);
		foreach (cell, deletes ? change->dimensions : NIL)
		{
			const Dimension *known = lfirst(cell);

			if (strcmp(known->name, get_attname(change->relid, referred[i], false)) == 0 &&
				get_atttype(change->relid, referred[i]) ==
					get_atttype(trigger->tgconstrrelid, referring[i]))
				dimensions = dimensions_add(
					dimensions, get_attname(trigger->tgconstrrelid, referring[i], false),
					known->limit);
		}
	}
	if (!fires)
		return;
	flow_add_access(flow, ACCESS_CHANGE, flow_table_name(trigger->tgconstrrelid, NULL),
					list_concat_copy(dimensions, change->origin));
	if (!list_member_oid(change->path, trigger->tgconstraint))
		follow_keys(flow, &(Change){trigger->tgconstrrelid, deletes ? NIL : columns, dimensions,
									change->origin,
									lappend_oid(list_copy(change->path), trigger->tgconstraint)});
}

static void
follow_keys(Flow *flow, const Change *change)
{
	Relation relation = relation_open(change->relid, AccessShareLock);
	const TriggerDesc *triggers = CopyTriggerDesc(relation->trigdesc);

	relation_close(relation, NoLock);
	flow_spend(flow, 100);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		if (acts_on(&triggers->triggers[i], change))
			follow_key(flow, change, &triggers->triggers[i]);
	}
}

/*
 * Add what foreign keys do when these columns of some of the target's rows are updated, or with NIL
 * when the rows are deleted. The rows that refer to them also get the target's dimensions, under
 * names that no column has. So two cascades are apart if their causes are.
 */
void
flow_add_cascades(Flow *flow, const List *dimensions, const List *columns)
{
	List *origin = NIL;
	ListCell *cell;

	foreach (cell, dimensions)
		origin = dimensions_add(
			origin, psprintf("%s of %s", ((Dimension *) lfirst(cell))->name, flow->table),
			((Dimension *) lfirst(cell))->limit);
	follow_keys(flow, &(Change){flow->relid, columns, dimensions, origin});
}

/* Any row of a table, or of the tables behind a view. The guards do not see these scans. */
void
flow_read_whole(Flow *flow, Oid relid)
{
	Flow apart = {.statement = flow->statement, .made = flow->made, .budget = flow->budget};
	ListCell *cell;

	rows_of_relation(&apart, relid);
	flow->budget = apart.budget;
	foreach (cell, apart.scans)
	{
		flow_add_access(flow, ACCESS_READ,
						flow_table_name(((TableScan *) lfirst(cell))->relid, NULL), NIL);
		flow_add_policies(flow, ((TableScan *) lfirst(cell))->relid);
	}
}

/* Every table in a rule or a policy counts in full. OLD and NEW are not in a FROM clause. */
static bool
add_tables(Node *node, void *flow)
{
	const RangeTblEntry *entry = (const RangeTblEntry *) node;
	Query *query = (Query *) node;

	if (node != NULL && IsA(node, RangeTblEntry))
	{
		if (entry->rtekind == RTE_RELATION && entry->inFromCl)
			flow_read_whole(flow, entry->relid);
		return false;
	}
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, add_tables, flow);
	if (query->resultRelation > 0)
		flow_add_access(
			flow,
			query->commandType == CMD_INSERT && query->onConflict == NULL ? ACCESS_ADD
																		  : ACCESS_CHANGE,
			flow_table_name(rt_fetch(query->resultRelation, query->rtable)->relid, NULL), NIL);
	return query_tree_walker(query, add_tables, flow, QTW_EXAMINE_RTES_BEFORE);
}

/* What the rules of the target do in a command of this kind. */
void
flow_add_rules(Flow *flow, CmdType command)
{
	Relation relation = relation_open(flow->relid, NoLock);
	List *parts = NIL;

	for (int i = 0; relation->rd_rules != NULL && i < relation->rd_rules->numLocks; i++)
	{
		const RewriteRule *rule = relation->rd_rules->rules[i];

		if (rule->event == command)
			parts = lappend(parts, copyObjectImpl(list_make2(rule->qual, rule->actions)));
	}
	relation_close(relation, NoLock);
	flow->hides_writes |= parts != NIL;
	add_tables((Node *) parts, flow);
}

/* What the row policies of a table read, whomever they apply to. The table must be locked. */
void
flow_add_policies(Flow *flow, Oid relid)
{
	Relation relation;
	List *parts = NIL;
	ListCell *cell;

	if (!OidIsValid(relid) || list_member_oid(flow->secured, relid))
		return;
	flow->secured = lappend_oid(flow->secured, relid);
	relation = relation_open(relid, NoLock);
	foreach (cell, relation->rd_rsdesc != NULL ? relation->rd_rsdesc->policies : NIL)
		parts = lappend(parts, copyObject(((RowSecurityPolicy *) lfirst(cell))->qual));
	relation_close(relation, NoLock);
	add_tables((Node *) parts, flow);
}
